"""What passes between a script, its `srun` and the step's tasks: the request, and how the step ended."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import signal
from typing import Any, NamedTuple

from .. import layout
from ..job import mark, publish

_LOOKS_AT_STATUS = re.compile(
    r"^[^#\n]*(\$\{?\?|PIPESTATUS|(\b(if|while|until)|!)\s+(srun|wait)\b|\b(srun|wait)\b.*(\|\||&&))", re.MULTILINE
)
_ASKED_TO_END = (128 + signal.SIGINT, 128 + signal.SIGTERM)


class StepRequest(NamedTuple):
    argv: list[str]
    variables: dict[str, str]
    folder: str
    given: dict[str, str]  # those of Slurm's variables that the host's srun started with
    files: dict[str, str]  # patterns for `input`, `output` and `error`, where each task or node has its own
    appends: bool
    is_multi_prog: bool
    exports_all: bool

    def save(self, name: str) -> None:
        """Its variables may hold secrets, so it is private and lasts only as long as the step."""
        with open(os.open(_request_file(name), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            json.dump(self, file)

    @classmethod
    def load(cls, name: str) -> StepRequest:
        with open(_request_file(name)) as file:
            return cls(*json.load(file))

    @staticmethod
    def remove(name: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(_request_file(name))


class Ending(NamedTuple):
    name: str
    title: str  # for a message
    command: str  # a digest, by which a second try is known
    code: int
    is_piped: bool
    is_signalled: bool  # by the script
    time: float

    @property
    def has_failed(self) -> bool:
        return bool(self.code) and not self.is_signalled and self.code not in _ASKED_TO_END

    def report(self) -> None:
        publish(f"{self.name}.ending", self)

    def failure(self) -> dict[str, Any]:
        """Of the task that failed first. There is none if srun itself failed, or Slurm killed the tasks."""
        first = report_of(f"{self.name}.failure") or {"code": self.code, "node": os.uname().nodename}
        return dict(first, part=self.title)


def note_cancel(number: str) -> None:
    """The script is about to end Slurm's step of that number."""
    mark(f"{number}.cancelled")


def was_cancelled(name: str) -> bool:
    return os.path.exists(f"{layout.REPORTS}/{report_of(f'{name}.number')}.cancelled")


def endings() -> list[Ending]:
    reports = (report_of(os.path.basename(path)) for path in glob.glob(f"{layout.REPORTS}/*.ending"))
    return sorted((Ending(*report) for report in reports if report), key=lambda ending: ending.time)


def failures(ended: list[Ending]) -> list[Ending]:
    """Less those that a later try of the same command made good."""
    last_success = {ending.command: ending.time for ending in ended if not ending.code}
    return [ending for ending in ended if ending.has_failed and ending.time > last_success.get(ending.command, 0)]


def unheeded(failed: list[Ending], script: str) -> list[Ending]:
    """Those that the script cannot have dealt with: it looks at no exit status, or a pipe took this one away."""
    if not _LOOKS_AT_STATUS.search(script.replace("\\\n", " ")):
        return failed
    return [] if re.search("pipefail|PIPESTATUS", script) else [ending for ending in failed if ending.is_piped]


def report_of(name: str) -> Any:
    with contextlib.suppress(OSError, ValueError), open(f"{layout.REPORTS}/{name}") as file:
        return json.load(file)


def _request_file(name: str) -> str:
    return f"{layout.REPORTS}/{name}.request"
