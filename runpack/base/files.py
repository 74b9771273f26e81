"""File operations that stay correct when a process dies halfway."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import IO

from runpack.base.report import Advance

CHUNK = 1 << 18  # small enough to stay in the processor's cache between a read and its write
PathLike = str | os.PathLike[str]


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def chunks(stream: IO[bytes], advance: Advance | None = None) -> Iterator[bytes]:
    while chunk := stream.read(CHUNK):
        yield chunk
        if advance:
            advance(len(chunk))


def chunks_of(path: Path, advance: Advance | None = None) -> Iterator[bytes]:
    with path.open("rb") as stream:
        yield from chunks(stream, advance)


def sha256_of(path: Path, advance: Advance | None = None) -> str:
    digest = hashlib.sha256()
    for chunk in chunks_of(path, advance):
        digest.update(chunk)
    return digest.hexdigest()


def identity(status: os.stat_result) -> str:
    """A text that changes whenever the file does, even if its modification time is set back.

    It has no device number, which differs between the login nodes of one cluster.
    """
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def is_within(path: str | PurePath, folder: str | PurePath) -> bool:
    """Whether `path` is `folder` or lies below it, by name alone."""
    return f"{path}/".startswith(f"{str(folder).rstrip('/')}/")


def publish(result: Path, target: Path) -> None:
    """Rename a file or folder into place, unless another process was first: a job may be using what that made."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        if not target.exists():
            result.rename(target)
    except OSError:
        if not target.exists():
            raise


def numbered(stem: str, separator: str, suffix: str = "") -> Iterator[str]:
    """Names to try in turn: data, data-2, data-3..."""
    yield stem + suffix
    yield from (f"{stem}{separator}{number}{suffix}" for number in itertools.count(2))
