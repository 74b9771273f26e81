"""The digests of a run's files. The record holds the first, and outputs.json the rest."""

from __future__ import annotations

import itertools
from typing import Any

from runpack.base.model import Model
from runpack.bundle.manifest import FORMAT
from runpack.runs.record import Record

OUTPUTS_FILE = "outputs.json"
REMOVED = "removed"
_IN_THE_RECORD = 5_000  # `ls` reads every record


class Outputs(Model):
    """By the files' names. Each field is one of the record's too."""

    format: int = FORMAT
    outputs: dict[str, str] = {}
    output_values: dict[str, str] = {}
    edited_later: tuple[str, ...] = ()

    @classmethod
    def of(cls, record: Record) -> Outputs:
        return cls.model_construct(
            outputs=record.outputs, output_values=record.output_values, edited_later=record.edited_later
        )

    @property
    def fits_the_record(self) -> bool:
        return max(len(self.outputs), len(self.edited_later)) <= _IN_THE_RECORD

    def for_the_record(self) -> dict[str, Any]:
        first = dict(itertools.islice(self.outputs.items(), _IN_THE_RECORD))
        return {
            "outputs": first,
            "output_values": {name: digest for name, digest in self.output_values.items() if name in first},
            "edited_later": self.edited_later[:_IN_THE_RECORD],
            "has_more_outputs": not self.fits_the_record,
        }
