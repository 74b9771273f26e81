"""Reads what a program or shared library asks of the dynamic linker. `ldd` would cost a process a file."""

from __future__ import annotations

import os
import struct
from typing import BinaryIO, NamedTuple

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian: every machine that torch runs on
_HEADER = struct.Struct("<6s12xH12xQ16xH")  # magic, machine, offset and number of the segments
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")  # type, offset, address, size
_TAG = struct.Struct("<qQ")
_LOAD, _DYNAMIC, _INTERPRETER = 1, 2, 3
_NEEDED, _STRINGS, _RPATH, _RUNPATH = 1, 5, 15, 29
_LONGEST_TEXT = 1 << 15  # Spack writes very long search paths


class Elf(NamedTuple):
    machine: int
    interpreter: str | None
    needed: tuple[str, ...]
    rpath: tuple[str, ...]  # searched before LD_LIBRARY_PATH, and inherited by what this file loads
    runpath: tuple[str, ...]  # searched after it, and not inherited


def read(path: str) -> Elf | None:
    """Read an ELF file's headers. None for any other file, or a damaged one, which the linker would not load."""
    try:
        with open(path, "rb") as file:
            return _parse(file)
    except (OSError, struct.error, ValueError, OverflowError, StopIteration):
        return None


def _parse(file: BinaryIO) -> Elf | None:
    def at(offset: int, size: int) -> bytes:
        file.seek(offset)
        return file.read(min(size, _LONGEST_TEXT))

    def text(offset: int) -> str:
        return os.fsdecode(at(offset, _LONGEST_TEXT).partition(b"\0")[0])

    def texts(wanted: int) -> list[str]:
        return [text(strings + value) for tag, value in tags if tag == wanted]

    def folders(wanted: int) -> tuple[str, ...]:
        return tuple(folder for value in texts(wanted) for folder in value.split(":") if folder)

    magic, machine, table, count = _HEADER.unpack(at(0, _HEADER.size))
    if magic != _MAGIC:
        return None
    segments = list(_SEGMENT.iter_unpack(at(table, count * _SEGMENT.size)))
    dynamic = next(at(offset, size) for kind, offset, _, size in segments if kind == _DYNAMIC)
    tags = list(_TAG.iter_unpack(dynamic))
    address = next(value for tag, value in tags if tag == _STRINGS)
    strings = next(
        offset + address - start
        for kind, offset, start, size in segments
        if kind == _LOAD and start <= address < start + size
    )
    interpreter = next((text(offset) for kind, offset, *_ in segments if kind == _INTERPRETER), None)
    runpath = folders(_RUNPATH)
    return Elf(machine, interpreter, tuple(texts(_NEEDED)), () if runpath else folders(_RPATH), runpath)
