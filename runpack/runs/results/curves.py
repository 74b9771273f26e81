"""Curves of any length: collected through a temporary file, and read from curves.json a line at a time."""

from __future__ import annotations

import functools
import itertools
import json
import math
import os
import tempfile
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from runpack.base.errors import DamagedError
from runpack.base.files import write_atomically
from runpack.base.regex import Regex
from runpack.bundle.archive import Member
from runpack.bundle.manifest import FORMAT

PRINTED = " (printed)"  # after a name that metrics.json has too
_BUFFERED = 100_000  # values, over all curves
_ON_A_LINE = 2000
_KEY = Regex(rb'\s*\{?("(?:[^"\\]|\\.)*"): *([\[{]?)')


def json_safe(value: float) -> float | str:
    """JSON has no nan and no inf."""
    return value if math.isfinite(value) else str(value)


@dataclass(frozen=True)
class Curve:
    length: int = 0
    blocks: Callable[[], Iterable[Sequence[float]]] = tuple
    last: float = math.nan
    steps: Curve | None = None  # one for each value; nan where its line had none

    @classmethod
    def of(cls, values: Sequence[float]) -> Curve:
        return cls(len(values), lambda: [values], values[-1] if values else math.nan)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[float]:
        return itertools.chain.from_iterable(self.blocks())

    def points(self) -> Iterator[tuple[float, float]]:
        """Each value with its step."""
        return zip(self, self.steps or itertools.repeat(math.nan), strict=False)


@dataclass(frozen=True)
class Curves:
    """All that a run has told of itself, apart from its files."""

    declared: Mapping[str, Curve] = field(default_factory=dict)  # by the recipe's patterns, and from metrics.json
    printed: Mapping[str, Curve] | None = field(default_factory=dict)  # None where the logs were not read for these
    text: Mapping[str, int] = field(default_factory=dict)  # a summary by `LogText`

    @property
    def named(self) -> dict[str, Curve]:
        printed = {printed_name(name, self.declared): curve for name, curve in (self.printed or {}).items()}
        return {**self.declared, **printed}


def printed_name(name: str, taken: Iterable[str]) -> str:
    return name + PRINTED if name in taken else name


class Recorder:
    """Collects curves in bounded memory."""

    def __init__(self) -> None:
        self._buffers: dict[str, array[float]] = {}  # each value, then its step
        self._spilled: dict[str, list[tuple[int, int]]] = {}
        self._waiting = 0

    def __len__(self) -> int:
        return len(self._buffers)

    def __contains__(self, name: str) -> bool:
        return name in self._buffers

    def add(self, name: str, value: float, step: float = math.nan) -> None:
        if (buffer := self._buffers.get(name)) is None:
            buffer = self._buffers[name] = array("d")
        buffer.append(value)
        buffer.append(step)
        self._waiting += 1
        if self._waiting > _BUFFERED:
            self._spill()

    def curves(self) -> dict[str, Curve]:
        return {name: self._curve(name) for name in self._buffers}

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(buffering=0)

    def _spill(self) -> None:
        for name, buffer in self._buffers.items():
            if buffer:
                self._spilled.setdefault(name, []).append((self._file.tell(), len(buffer) * buffer.itemsize))
                buffer.tofile(self._file)
                del buffer[:]
        self._waiting = 0

    def _blocks(self, name: str, column: int) -> Iterator[Sequence[float]]:
        for offset, size in self._spilled.get(name, ()):
            yield array("d", os.pread(self._file.fileno(), size, offset))[column::2]
        yield self._buffers[name][column::2]

    def _curve(self, name: str) -> Curve:
        length, last = 0, math.nan
        for block in filter(None, self._blocks(name, 0)):
            length, last = length + len(block), block[-1]
        steps = Curve(length, functools.partial(self._blocks, name, 1))
        return Curve(
            length, functools.partial(self._blocks, name, 0), last, None if all(map(math.isnan, steps)) else steps
        )


def save(curves: Curves, path: Path) -> None:
    write_atomically(path, _as_json(curves))


def _as_json(curves: Curves) -> Iterator[bytes]:
    sections = {"curves": curves.declared, **({} if curves.printed is None else {"printed": curves.printed})}
    for title, section in list(sections.items()):
        sections[f"{title}_steps"] = {name: curve.steps for name, curve in section.items() if curve.steps}
    yield b'{\n"format": %d,\n' % FORMAT
    for title, section in sections.items():
        yield f'"{title}": {{'.encode()
        for index, (name, curve) in enumerate(section.items()):
            yield f"{',' * bool(index)}\n{json.dumps(name)}: [".encode()
            values, comma = iter(curve), ""
            while block := list(itertools.islice(values, _ON_A_LINE)):
                listed = block if math.isfinite(sum(block)) else list(map(json_safe, block))
                yield f"{comma}\n{json.dumps(listed)[1:-1]}".encode()
                comma = ","
            yield b"\n]"
        yield b"\n},\n"
    yield f'"text": {json.dumps(curves.text)}\n}}\n'.encode()


def read_saved(source: Member, label: str) -> Curves:
    """Finds each curve in a curves.json, where a list starts and ends on lines of its own."""
    sections: dict[str, dict[str, Curve]] = {}
    section: dict[str, Curve] = {}
    text: Counter[str] = Counter()
    try:
        lines = _lines(source, 0)
        for end, line in lines:
            if not (key := _KEY.match(line)):
                continue
            if key[2] == b"[":
                section[json.loads(key[1])] = _scan(source, end, lines, label)
            elif key[1] == b'"text"':
                text.update({line: int(count) for line, count in json.loads(line[key.start(2) :]).items()})
            elif key[2]:
                section = sections.setdefault(json.loads(key[1]), {})
        declared = _with_steps(sections, "curves")
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        raise _invalid(label) from None
    return Curves(declared, _with_steps(sections, "printed") if "printed" in sections else None, text)


def _with_steps(sections: Mapping[str, Mapping[str, Curve]], title: str) -> dict[str, Curve]:
    steps = sections.get(f"{title}_steps", {})
    return {name: replace(curve, steps=steps.get(name)) for name, curve in sections[title].items()}


def _scan(source: Member, start: int, lines: Iterator[tuple[int, bytes]], label: str) -> Curve:
    length, last = 0, b""
    for line in _value_lines(lines):
        length, last = length + line.count(b",") + 1, line

    def blocks() -> Iterator[Sequence[float]]:
        return (_values(line, label) for line in _value_lines(_lines(source, start)))

    return Curve(length, blocks, _values(last, label)[-1]) if length else Curve()


def _value_lines(lines: Iterator[tuple[int, bytes]]) -> Iterator[bytes]:
    stripped = (line.strip(b" ,\r\n") for _, line in lines)
    return itertools.takewhile(lambda line: line != b"]", stripped)


def _values(line: bytes, label: str) -> list[float]:
    try:
        return list(map(float, line.replace(b'"', b"").split(b",")))
    except ValueError:
        raise _invalid(label) from None


def _lines(source: Member, start: int) -> Iterator[tuple[int, bytes]]:
    """Each line, after the position of its end."""
    with source.file.open("rb") as stream:
        stream.seek(source.offset + start)
        while line := stream.readline(source.size - start):
            start += len(line)
            yield start, line


def _invalid(label: str) -> DamagedError:
    return DamagedError(f"{label} is not valid", "In a run's folder, delete it: the logs hold the same.")
