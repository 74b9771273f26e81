"""Writes entries as a tar stream, and refuses a file that changes meanwhile."""

from __future__ import annotations

import os
from tarfile import DIRTYPE, REGTYPE, SYMTYPE
from typing import IO

from runpack.base.errors import RunpackError
from runpack.base.files import CHUNK
from runpack.base.gnu_tar import END, header, padding
from runpack.base.report import Advance
from runpack.freeze.image.entries import Generated, HostFile, ImageEntries, ImageEntry, Link
from runpack.freeze.image.stat_cache import stamp_of, unreadable


def write(stream: IO[bytes], entries: ImageEntries, advance: Advance) -> None:
    for path in sorted(entries):
        _write_entry(stream, os.fsencode(path), entries[path], advance)
    stream.write(END)


def _write_entry(stream: IO[bytes], name: bytes, entry: ImageEntry, advance: Advance) -> None:
    # Everything belongs to root in the image, so everything must be readable by all.
    if isinstance(entry, HostFile):
        mode = 0o755 if entry.stamp.mode & 0o111 else 0o644
        stream.write(header(name, REGTYPE, mode, entry.stamp.size, entry.time))
        _copy(entry, stream, advance)
        stream.write(padding(entry.stamp.size))
    elif isinstance(entry, Generated):
        size = len(entry.content)
        stream.write(header(name, REGTYPE, 0o755 if entry.executable else 0o644, size) + entry.content + padding(size))
    elif isinstance(entry, Link):
        stream.write(header(name, SYMTYPE, 0o777, target=os.fsencode(entry.target)))
    else:
        stream.write(header(name, DIRTYPE, 0o755, 0, 1))  # of a folder dated 0, fontconfig believes any cache


def _copy(file: HostFile, stream: IO[bytes], advance: Advance) -> None:
    left = file.stamp.size
    try:
        with open(file.source, "rb", buffering=0) as source:
            while left and (chunk := source.read(min(left, CHUNK))):
                stream.write(chunk)
                advance(len(chunk))
                left -= len(chunk)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise unreadable(file.source, error) from None
    now = stamp_of(file.source)
    # uv and conda link the same files into each new environment, which changes only their ctime.
    if left or not now or now._replace(ctime_ns=file.stamp.ctime_ns) != file.stamp:
        raise RunpackError(
            f"{file.source} changed while it was being packed",
            "Let whatever writes to the environment finish, then build again.",
        )
