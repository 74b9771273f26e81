"""Results go to stdout. Progress, notes and errors go to stderr."""

from __future__ import annotations

import dataclasses
import itertools
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from runpack.base.regex import Regex
from runpack.base.report import Advance, Reporter

# A bundle from someone else could use these to redraw what is shown about it.
_CONTROL = Regex(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_QUICK_BYTES = 5_000_000


class Terminal(Reporter):
    def __init__(self, is_brief: bool = False) -> None:
        """A brief one leaves out details, and keeps no line of the work that a bar measures."""
        self._is_brief = is_brief

    def detail(self, message: str) -> None:
        if not self._is_brief:
            self.note(message)

    def note(self, message: str) -> None:
        sys.stderr.write(printable(message) + "\n")  # in one piece, as threads report at once

    def warn(self, message: str) -> None:
        self.note(f"warning: {message}")

    @contextmanager
    def task(self, title: str, total_bytes: int | None = None) -> Iterator[Advance]:
        tell = self.note if total_bytes is None else self.detail
        if total_bytes is not None and total_bytes < _QUICK_BYTES:
            yield lambda _amount: None
        elif sys.stderr.isatty():
            from runpack.cli import bars

            with bars.bar(printable(title), total_bytes) as advance:
                yield advance
            tell(title)
        else:
            tell(title)
            yield lambda _amount: None


def printable(text: str) -> str:
    return _CONTROL.sub(lambda character: f"\\x{ord(character[0]):02x}", text)


def show(text: str) -> None:
    print(printable(text))


def show_json(value: Any) -> None:
    """Prints it in parts, as its whole text may be very large. A dataclass becomes an object."""
    pieces = json.JSONEncoder(indent=2, default=_as_object).iterencode(value)
    while text := "".join(itertools.islice(pieces, 10_000)):
        print(text, end="")
    print()


def _as_object(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def show_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        show("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def echo(output: bytes) -> None:
    """A job's output, byte for byte."""
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()


def echo_aside(output: bytes) -> None:
    """The same, for when stdout holds JSON."""
    sys.stderr.buffer.write(output)
    sys.stderr.buffer.flush()


def fail(message: str, hint: str = "") -> NoReturn:
    print(printable(f"error: {message}" + "".join(f"\n  {line}" for line in hint.splitlines())), file=sys.stderr)
    sys.exit(2)
