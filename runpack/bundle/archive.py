"""Uncompressed POSIX tar files, written and read in place. Nothing is ever extracted by name."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from runpack.base.errors import DamagedError, RunpackError
from runpack.base.files import CHUNK, chunks
from runpack.base.gnu_tar import END, padding
from runpack.base.report import Advance
from runpack.bundle import owner, readers
from runpack.bundle.blob import Blob
from runpack.bundle.readers import Readers

_MAX_MEMBERS = 100_000


class Entry(NamedTuple):
    """A member to write."""

    name: str
    content: bytes | Path
    note: str = ""  # kept in the header's link field, which tar ignores for a regular file


class Member(NamedTuple):
    """A member found in a tar."""

    file: Path
    offset: int
    size: int
    note: str = ""

    def chunks(self, advance: Advance | None = None) -> Iterator[bytes]:
        with self.file.open("rb") as stream:
            stream.seek(self.offset)
            for start in range(0, self.size, CHUNK):
                chunk = stream.read(min(CHUNK, self.size - start))
                yield chunk
                if advance:
                    advance(len(chunk))

    def matches(self, blob: Blob, advance: Advance | None = None) -> bool:
        digest = hashlib.sha256()
        for chunk in self.chunks(advance):
            digest.update(chunk)
        return digest.hexdigest() == blob.sha256

    @property
    def padding(self) -> Member:
        return Member(self.file, self.offset + self.size, len(padding(self.size)))


def write(
    path: Path,
    entries: Sequence[Entry],
    advance: Advance,
    shown_to: Readers = readers.EVERYONE,
    check_replaced: Callable[[Path], None] = lambda _path: None,
) -> None:
    """`path` is replaced only by a whole tar. What a killed attempt left beside it is removed.

    `check_replaced` can refuse, at the last moment, a file that is at `path` by then.
    """
    if len(entries) > _MAX_MEMBERS:
        raise RunpackError(f"{path} would have over {_MAX_MEMBERS:,} members", "If they are logs, add --no-logs.")
    for leftover in filter(owner.is_abandoned, path.parent.glob(f".{glob.escape(path.name)}.*.partial")):
        with contextlib.suppress(OSError):  # it may be another user's
            leftover.unlink()
    partial = path.with_name(f".{path.name}.{owner.tag()}.partial")
    _drop_from_page_cache(path)
    try:
        partial.touch(0o600, exist_ok=False)
        _write(partial, entries, advance)
        readers.admit(partial, shown_to, 0o666)
        try:
            path.hardlink_to(partial)  # unlike a rename, this fails if the name is taken
        except OSError:
            check_replaced(path)
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _drop_from_page_cache(path: Path) -> None:
    """So that its successor takes over that memory, rather than as much again."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _write(path: Path, entries: Iterable[Entry], advance: Advance) -> None:
    with path.open("wb") as tar:
        for entry in entries:
            header = tarfile.TarInfo(entry.name)
            header.size = len(entry.content) if isinstance(entry.content, bytes) else entry.content.stat().st_size
            header.linkname = entry.note
            tar.write(header.tobuf(tarfile.PAX_FORMAT))
            if isinstance(entry.content, bytes):
                tar.write(entry.content)
            else:
                _copy(entry.content, tar, header.size, advance)
            tar.write(padding(header.size))
        tar.write(END)


def index(path: Path) -> dict[str, Member]:
    """The regular files of a tar, in order. Reads only their headers."""
    members: dict[str, Member] = {}
    try:
        with path.open("rb") as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
            for count, header in enumerate(tar):
                name = header.name.removeprefix("./")
                if name in members or count > _MAX_MEMBERS or header.size < 0:
                    raise tarfile.ReadError(f"{name!r} is repeated, or one member too many")
                if header.isreg() and not header.issparse():
                    members[name] = Member(path, header.offset_data, header.size, header.linkname)
                elif not header.isdir():
                    raise tarfile.ReadError(f"{name!r} is not a regular file")
            stream.seek(tar.offset)
            if stream.read(len(END)) != END:  # tarfile takes a cut or a bad header for the end
                raise tarfile.ReadError("it is cut short, or a header is damaged")
    except (tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged, or is not a bundle: {error}", "Copy or build it again.") from None
    return members


def _copy(source: Path, tar: IO[bytes], size: int, advance: Advance) -> None:
    """Not by sendfile, which some versions of GPFS and Lustre refuse."""
    with source.open("rb") as stream:
        if sum(map(tar.write, chunks(stream, advance))) != size:
            raise DamagedError(f"{source} changed while it was being copied")
