"""The tar of a code root: GNU format, with exactly one way to write each member.

Tar readers disagree about unusual headers, so an archive that one finds harmless can make another write
anywhere. A header is therefore accepted only if it is, byte for byte, the one that `CodeEntry.header` writes.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from tarfile import BLOCKSIZE, DIRTYPE, GNUTYPE_LONGLINK, GNUTYPE_LONGNAME, REGTYPE, SYMTYPE
from typing import IO, NamedTuple

from runpack.base.errors import DamagedError
from runpack.base.files import CHUNK
from runpack.base.gnu_tar import END, header, padding
from runpack.bundle.code import FROZEN_AT, is_tree_path

_PATH_MAX = 4096


class CodeEntry(NamedTuple):
    path: str
    type: bytes  # REGTYPE, DIRTYPE or SYMTYPE
    size: int = 0
    executable: bool = False
    target: str = ""

    @property
    def mode(self) -> int:
        return 0o644 if self.type == REGTYPE and not self.executable else 0o755

    @property
    def header(self) -> bytes:
        return header(os.fsencode(self.path), self.type, self.mode, self.size, FROZEN_AT, os.fsencode(self.target))


def read_exactly(stream: IO[bytes], size: int) -> Iterator[bytes]:
    while size:
        if not (chunk := stream.read(min(size, CHUNK))):
            raise EOFError
        size -= len(chunk)
        yield chunk


def read_members(tar: IO[bytes]) -> Iterator[CodeEntry]:
    """Each member, with `tar` at the start of its content. None that is unsafe to unpack is yielded."""
    length = os.fstat(tar.fileno()).st_size
    types = {"": DIRTYPE}
    position = 0
    while position < length - len(END):
        tar.seek(position)
        member = _parse(tar)
        tar.seek(position)
        if member is None or tar.read(len(expected := member.header)) != expected:
            raise _unsafe(tar, f"the header at byte {position} is not one that runpack writes")
        if not is_tree_path(member.path):
            raise _unsafe(tar, f"{member.path!r} lies outside the work tree")
        if member.path in types:
            raise _unsafe(tar, f"{member.path!r} occurs twice")
        if types.get(posixpath.dirname(member.path)) != DIRTYPE:
            raise _unsafe(tar, f"{member.path!r} is not in a folder of the archive")
        types[member.path] = member.type
        position = tar.tell() + member.size + len(padding(member.size))
        if position > length:
            raise _unsafe(tar, f"it ends within {member.path!r}")
        yield member
    tar.seek(position)
    if tar.read() != END:
        raise _unsafe(tar, "it has no proper end")


def check_code_tar(path: Path) -> None:
    """Raise unless a plain `tar -xf` of `path` in an empty folder writes only there, and no `.git`."""
    with path.open("rb") as tar:
        for _ in read_members(tar):
            pass


def _parse(tar: IO[bytes]) -> CodeEntry | None:
    """A lenient reading of the next header, which the caller holds against the one true encoding."""
    long_texts: dict[bytes, bytes] = {}
    while True:
        block = tar.read(BLOCKSIZE)
        type_, size_field = block[156:157], block[124:136]
        try:
            size = int.from_bytes(size_field[1:], "big") if size_field[:1] == b"\x80" else int(size_field[:11], 8)
        except ValueError:
            return None
        if size < 0:
            return None
        if type_ not in (GNUTYPE_LONGLINK, GNUTYPE_LONGNAME) or type_ in long_texts or size > _PATH_MAX:
            break
        long_texts[type_] = tar.read(size + len(padding(size)))
    path = os.fsdecode(long_texts.get(GNUTYPE_LONGNAME, block[:100]).partition(b"\0")[0])
    target = os.fsdecode(long_texts.get(GNUTYPE_LONGLINK, block[157:257]).partition(b"\0")[0])
    if type_ == REGTYPE:
        return CodeEntry(path, REGTYPE, size, executable=block[100:107] == b"0000755")
    if type_ == SYMTYPE and target:
        return CodeEntry(path, SYMTYPE, target=target)
    return CodeEntry(path, DIRTYPE) if type_ == DIRTYPE else None


def _unsafe(tar: IO[bytes], reason: str) -> DamagedError:
    return DamagedError(
        f"the code archive {tar.name} is not safe to unpack: {reason}",
        "The bundle is damaged, or runpack did not make it. Get it again from its source.",
    )
