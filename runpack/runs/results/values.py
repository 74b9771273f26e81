"""Digests of what a result says, for the formats in which equal results can differ in their bytes."""

from __future__ import annotations

import csv
import hashlib
import io
import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from runpack.base.files import chunks
from runpack.base.regex import Regex
from runpack.credentials.names import words_of
from runpack.runs.results import tensorboard
from runpack.runs.results.clocks import Occasion, is_clock, is_moment
from runpack.runs.results.metrics import LogReader
from runpack.runs.results.printed import is_notice

TOO_LARGE = "too large"
_LARGEST_JSON = 128 << 20  # it is read whole
_MEASUREMENT = Regex(r".*\d.*|", re.DOTALL)  # "3.2 s" may be a time, but "morning" is a value
_LARGEST_TEXT = 1 << 20
_LARGEST_PICKLE = 16 << 20
_TEXTS = (".txt", ".yaml", ".yml", ".md")
_SETTING = Regex(r"^[ \t-]*([^\W\d][\w /()]{0,60}?) *[:=] *\d[\d.:e+-]* ?\w{0,7}$", re.MULTILINE)
_CIRCUMSTANCES = frozenset("hostname job_id jobid pid slurm_job_id".split())
_DELIMITERS = ",\t;"

Reader = Callable[[Path, Occasion], str | None]


def value_digest(path: Path, occasion: Occasion) -> str | None:
    """Equal for files that differ only in clocks and layout. None where the bytes are all there is to go by."""
    if path.is_symlink():
        return _digest([occasion.timeless(os.readlink(path))])
    try:
        suffix = path.suffix.lower()
        return _READERS.get(suffix, _of_text if suffix in _TEXTS else _of_container)(path, occasion)
    except (OSError, ValueError, RecursionError, csv.Error, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError):
        return None


def is_read_by_value(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in _READERS


def logged_digest(path: Path, occasion: Occasion) -> str | None:
    """NUMBERS:TEXT, of the decimal metrics in a log file or in TensorBoard's events, and of the rest. None if empty.

    Their order does not count, since ranks that share a log write to it in any order.
    """
    reader, sums = LogReader(None, occasion), [0, 0]
    try:
        with path.open("rb") as file:
            if tensorboard.is_events_file(path.name):
                sums[0] = sum(
                    int(_digest([found]), 16) for found in tensorboard.scalars(file) if not is_clock(found[0])
                )
            else:
                for found in reader.of_one(chunks(file), path):
                    if not (found.value.is_integer() and is_notice(found.line)):
                        sums[found.value.is_integer()] += int(_digest([found[:3]]), 16)
    except OSError:
        return None
    numbers, text = sums[0], reader.text.statements
    return f"{_digest([numbers]) if numbers else ''}:{_digest([sums[1], text])}" if numbers or text else None


def _of_json(path: Path, occasion: Occasion) -> str | None:
    if path.stat().st_size > _LARGEST_JSON:
        return TOO_LARGE
    try:
        return _digest([_timeless(json.loads(path.read_bytes()), occasion)])
    except json.JSONDecodeError:
        return _of_json_lines(path, occasion)


def _of_json_lines(path: Path, occasion: Occasion) -> str:
    with path.open("rb") as file:
        return _digest(_timeless(json.loads(line), occasion) for line in file if line.strip())


def _timeless(value: Any, occasion: Occasion, names: tuple[str, ...] = ()) -> Any:
    """`names` are the keys that lead to it."""
    match value:
        case dict():
            label = next((value[key] for key in ("name", "metric", "key") if _names_a_clock(value.get(key))), "value")
            return {
                key: _timeless(item, occasion, (*names, label if key == "value" else key))
                for key, item in value.items()
                if key.lower() not in _CIRCUMSTANCES
            }
        case list():
            return [_timeless(item, occasion, names) for item in value]
        case int() | str() if names and names[-1].lower().endswith("port") and str(value) in map(str, occasion.ports):
            return None
        case str():
            return None if is_clock(*names) and _MEASUREMENT.fullmatch(value) else occasion.timeless(value)
        case int() | float() if not isinstance(value, bool):
            is_now = abs(value) < 1e15 and occasion.is_now(value)
            is_measured = is_clock(*names) and not is_moment(names[-1])
            return None if is_now or is_measured else int(value) if value % 1 == 0 else value
    return value


def _names_a_clock(value: Any) -> bool:
    """For a name that stands where data does. A single word, such as `time`, is more likely data."""
    return isinstance(value, str) and "_" in value and is_clock(value)


def _of_text(path: Path, occasion: Occasion) -> str | None:
    """Without the lines that give nothing but a clock, such as `time: 1.2 s`."""
    if path.stat().st_size > _LARGEST_TEXT:
        return None
    text = path.read_bytes().decode(errors="surrogateescape")
    return _digest([occasion.timeless(_SETTING.sub(lambda line: line[1] if is_clock(line[1]) else line[0], text))])


def _of_table(path: Path, occasion: Occasion) -> str | None:
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        delimiter = max(_DELIMITERS, key=file.readline(1 << 20).count)
        file.seek(0)
        return _digest(_timeless_rows(csv.reader(file, delimiter=delimiter), occasion))


def _timeless_rows(rows: Iterator[list[str]], occasion: Occasion) -> Iterator[Any]:
    header = next(rows, [])
    clocks = {index for index, name in enumerate(header) if is_clock(name) and not is_moment(name)}
    if words_of("".join(header[:1]))[-1:] == ["id"] and len(clocks) == len(header) - 1:
        clocks = set()  # predictions, as in `id,duration`
    yield [_cell(name, False, occasion) for name in header]
    for row in rows:
        # A row such as `train_runtime,3.2` names its own value.
        is_clock_row = len(row) == 2 and is_clock(row[0]) and not is_clock(*header[1:2])
        label = 0 if is_clock_row else next((i for i, text in enumerate(row[:3]) if _names_a_clock(text)), len(row))
        yield [_cell(text, i in clocks or i > label, occasion) for i, text in enumerate(row)]


def _cell(text: str, is_clock_field: bool, occasion: Occasion) -> Any:
    if is_clock_field and _MEASUREMENT.fullmatch(text):
        return None
    try:
        number = float(text)
    except ValueError:
        return occasion.timeless(text)
    # Digits alone stay text, since an id can have more of them than a float holds.
    return None if occasion.is_now(number) else text if text.isdecimal() else f"{number:.17g}"


def _of_container(path: Path, occasion: Occasion) -> str | None:
    """gzip and zip note when they were written, and a checkpoint of Lightning's holds its folder's name."""
    with path.open("rb") as file:
        start = file.read(8)
        if start[:3] == b"\x1f\x8b\x08":
            return _digest([start[:4].hex(), _sha256(chunks(file))])
    if start[:1] == b"\x80" and path.stat().st_size <= _LARGEST_PICKLE:
        stream = io.BytesIO(path.read_bytes())
        return _digest([list(_timeless_opcodes(_opcodes(stream), occasion)), _sha256(chunks(stream))])
    if start[:4] != b"PK\x03\x04":
        return None
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.filename.endswith("/serialization_id")]
        pickles = [member for member in members if member.filename.endswith("/data.pkl")]
        opcodes = {member.filename: _opcodes(archive.read(member)) for member in pickles}
        timeless = {name: list(_timeless_opcodes(found, occasion)) for name, found in opcodes.items()}
        if timeless == opcodes and all(member.date_time[0] <= 1980 for member in members):
            return None  # which spares most checkpoints a second reading

        def content(member: zipfile.ZipInfo) -> Any:
            with archive.open(member) as stream:
                return timeless.get(member.filename) or _sha256(chunks(stream))

        return _digest([occasion.timeless(member.filename), content(member)] for member in members)


def _opcodes(pickled: bytes | io.BytesIO) -> list[tuple[str, Any]]:
    """Reading them runs nothing."""
    import pickletools  # slow to load

    found = ((code.name, argument) for code, argument, _ in pickletools.genops(pickled))
    return [(name, argument) for name, argument in found if not name.endswith(("FRAME", "PUT", "MEMOIZE"))]


def _timeless_opcodes(opcodes: Sequence[tuple[str, Any]], occasion: Occasion) -> Iterator[tuple[str, Any]]:
    """A float after a clock's name is one, and so are those of the mapping after it, as in Lightning's Timer."""
    recent: list[tuple[str, Any]] = [("", None)] * 3
    in_clocks = False
    for name, argument in opcodes:
        recent = [*recent[1:], (name, argument)]
        (_, outer_key), (before, key), _ = recent
        if (before, name) == ("EMPTY_DICT", "MARK") or name == "SETITEMS":
            in_clocks = name == "MARK" and isinstance(outer_key, str) and is_clock(outer_key)
        if isinstance(argument, float):
            is_time = in_clocks or (isinstance(key, str) and is_clock(key)) or occasion.is_now(argument)
            argument = None if is_time else argument
        yield name, occasion.timeless(argument) if isinstance(argument, str) else argument


def _digest(values: Iterable[Any]) -> str:
    return _sha256(json.dumps(value, sort_keys=True, default=repr).encode() + b"\n" for value in values)


def _sha256(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


_READERS: dict[str, Reader] = {
    ".json": _of_json,
    ".jsonl": _of_json_lines,
    ".ndjson": _of_json_lines,
    ".csv": _of_table,
    ".tsv": _of_table,
}
