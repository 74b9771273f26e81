"""Reads and writes /etc/ld.so.cache, the dynamic linker's index of libraries.

The image needs its own. The host's names libraries that the image lacks, the GPU driver among them,
and Triton and ctypes believe it.
"""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from runpack.freeze.image.stat_cache import StatCache

PATH = "/etc/ld.so.cache"
REPLACEABLE = "/.runpack/linker/ld.so.cache"  # where a whole system keeps it, so that a layer can bring another

_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER = struct.Struct("=20sII20x")  # magic, number of entries, size of the strings
_ENTRY = struct.Struct("=iII4xQ")  # flags, name, path, the CPU features that it needs


class Cached(NamedTuple):
    name: str
    path: str
    flags: int  # the architecture


def of_this_machine(stats: StatCache) -> list[Cached]:
    return parse(Path(PATH).read_bytes()) if stats.is_file(PATH) else []


def parse(content: bytes) -> list[Cached]:
    """Parse ld.so.cache, less the variants for particular CPUs, which a compute node may lack."""
    start = content.find(_MAGIC)  # before glibc 2.32, an older format comes first
    if start < 0:
        return []
    content = content[start:]

    def text(offset: int) -> str:
        return os.fsdecode(content[offset : content.index(0, offset)])

    _, count, _ = _HEADER.unpack_from(content)
    entries = _ENTRY.iter_unpack(content[_HEADER.size : _HEADER.size + count * _ENTRY.size])
    return [Cached(text(name), text(path), flags) for flags, name, path, features in entries if not features]


def render(libraries: Iterable[Cached]) -> bytes:
    """Write ld.so.cache. Of two libraries with one name, the linker takes the first."""
    ordered = sorted(libraries, key=_search_order, reverse=True)
    start = _HEADER.size + len(ordered) * _ENTRY.size
    table, strings = bytearray(), bytearray()
    for library in ordered:
        name = os.fsencode(library.name) + b"\0"
        table += _ENTRY.pack(library.flags, start + len(strings), start + len(strings) + len(name), 0)
        strings += name + os.fsencode(library.path) + b"\0"
    return _HEADER.pack(_MAGIC, len(ordered), len(strings)) + table + strings


def _search_order(library: Cached) -> list[tuple[bool, int]]:
    """The sort key by which the linker bisects the table: runs of digits are numbers that follow every letter."""
    parts = re.findall(r"([0-9]+)|(.)", library.name)
    return [(bool(digits), int(digits) if digits else ord(other)) for digits, other in parts]
