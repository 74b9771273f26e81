"""Finds the secrets that a run's flags and site have put into its record."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from runpack.base.errors import RunpackError
from runpack.credentials import secret_values
from runpack.credentials.secret_values import Secret
from runpack.runs.record import Record


def in_record(record: Record) -> Iterator[Secret]:
    """Those that the flags and the site gave the run."""
    flags, site = record.flags, record.site
    for name, text in flags.params.items():
        yield from secret_values.in_value(name, _structure(text))
    for settings in (record.params, record.point, flags.env, site.env):
        yield from secret_values.in_value("", settings)
    for note in filter(None, {record.note, flags.note}):
        yield from (secret for secret in secret_values.in_text(note) if secret.is_certain)
    for words in (flags.arguments, flags.resources.sbatch, site.resources.sbatch, site.srun, site.setup):
        yield from secret_values.in_words(words)


def _structure(text: str) -> Any:
    if text.startswith(("[", "{")):
        from runpack.recipe import yamlfile  # slow to load, and `status` and `ls` need it for nothing else

        with contextlib.suppress(RunpackError):
            return yamlfile.parse(text.encode(errors="replace"), "--set").data
    return text
