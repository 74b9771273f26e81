"""Tells from a program's file whether the library can watch it."""

from __future__ import annotations

import enum
import os
import struct
from typing import BinaryIO

_MACHINES = {"x86_64": 62, "aarch64": 183}
_PT_INTERP, _PT_NOTE = 3, 4


class Fit(enum.Enum):
    WATCHED = enum.auto()
    DEAF = enum.auto()  # it makes its calls without glibc, but may start programs that do not
    FOREIGN = enum.auto()  # its linker would complain of the library


def fit_of(path: str, scripts_left: int = 4) -> Fit:
    """For a script, that of its interpreter."""
    try:
        with open(path, "rb") as file:
            head = file.read(256)
            if head.startswith(b"\x7fELF"):
                return _fit_of_elf(file, head)
    except (OSError, ValueError, OverflowError, struct.error):
        return Fit.WATCHED
    words = head[2:].partition(b"\n")[0].partition(b"\0")[0].split()
    is_script = head.startswith(b"#!") and words and scripts_left
    return fit_of(os.fsdecode(words[0]), scripts_left - 1) if is_script else Fit.WATCHED


def _fit_of_elf(file: BinaryIO, head: bytes) -> Fit:
    width, machine, start, size, count = struct.unpack_from("<4xB13xH12xQ14x2H", head)
    if width != 2 or machine != _MACHINES[os.uname().machine]:
        return Fit.FOREIGN
    file.seek(start)
    headers = file.read(size * min(count, 256))
    linker, is_go = b"", False
    for index in range(min(count, 256)):
        kind, offset, length = struct.unpack_from("<I4xQ16xQ", headers, index * size)
        if kind in (_PT_INTERP, _PT_NOTE):
            file.seek(offset)
            content = file.read(min(length, 4096))
            linker = content if kind == _PT_INTERP else linker
            is_go |= kind == _PT_NOTE and b"\4\0\0\0Go\0\0" in content
    if linker and b"ld-linux" not in linker:
        return Fit.FOREIGN
    is_linker = os.path.basename(file.name).startswith("ld-linux")
    return Fit.WATCHED if (linker or is_linker) and not is_go else Fit.DEAF
