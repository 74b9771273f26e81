"""Writes a bundle's code as tars that carry each file's own time, since a job has only tar to unpack it with."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from tarfile import REGTYPE, XHDTYPE

from runpack.base.files import write_atomically
from runpack.base.gnu_tar import END, header, padding
from runpack.bundle.bundle import Bundle
from runpack.bundle.code import CodeRoot
from runpack.bundle.code_tar import read_exactly, read_members
from runpack.bundle.frozen_files import as_seconds, frozen_times


def write(bundle: Bundle, folder: Path) -> None:
    """`NAME.tar` for each root that has times. The bundle must be in the store."""
    folder.mkdir(0o700, exist_ok=True)
    for root in bundle.manifest.code:
        target = folder / f"{root.name}.tar"
        if root.times and not target.exists():  # a point of the sweep may be reading it
            write_atomically(target, _dated(bundle, root))


def _dated(bundle: Bundle, root: CodeRoot) -> Iterator[bytes]:
    assert root.times
    times = frozen_times(bundle, root)[::-1]
    with bundle.store.path(root.tar).open("rb") as source:
        for member in read_members(source):
            if member.type == REGTYPE:
                if not times:
                    raise bundle.damaged(root.times.member)
                yield _pax_time(times.pop())
            yield member.header
            yield from read_exactly(source, member.size)
            yield padding(member.size)
    yield END


def _pax_time(nanoseconds: int) -> bytes:
    """An extended header, which gives the next member's time more finely than its own can."""
    field = f" mtime={as_seconds(nanoseconds)}\n".encode()
    record = b"%d%s" % (len(field) + 2, field)  # the length counts its own two digits
    return header(b"time", XHDTYPE, 0o644, len(record)) + record + padding(len(record))
