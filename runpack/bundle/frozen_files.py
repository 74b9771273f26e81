"""The members of a code root, each with the modification time that it had at build.

The root's `times` blob has one line for each regular file, in the order of the tar: nanoseconds since 1970.
Folders have no time, since a `__pycache__` or a bundle written into one would change the bundle's id.
"""

from __future__ import annotations

from tarfile import TarInfo
from typing import NamedTuple

from runpack.bundle.bundle import Bundle
from runpack.bundle.code import CodeRoot


class FrozenMember(NamedTuple):
    header: TarInfo
    modified: int | None  # None for a folder or a link, and in a bundle that has no times


def frozen_members(bundle: Bundle, root: CodeRoot) -> dict[str, FrozenMember]:
    """By path from the root, in the order of the tar."""
    with bundle.open_code(root) as tar:
        headers = tar.getmembers()
    times: dict[str, int] = {}
    if root.times:
        files = [header.name for header in headers if header.isreg()]
        try:
            times = dict(zip(files, map(int, bundle.read(root.times.member).split()), strict=True))
        except ValueError:
            raise bundle.damaged(root.times.member) from None
    return {header.name: FrozenMember(header, times.get(header.name)) for header in headers}
