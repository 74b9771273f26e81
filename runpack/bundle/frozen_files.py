"""The members of a code root, each with the modification time that it had at build.

The root's `times` blob has one line for each regular file, in the order of the tar: nanoseconds since 1970.
Folders have no time, since a `__pycache__` or a bundle written into one would change the bundle's id.
"""

from __future__ import annotations

import hashlib
import os
import re
from decimal import Decimal
from pathlib import Path
from tarfile import TarInfo
from typing import IO, NamedTuple

from runpack.base.files import chunks, sha256_of
from runpack.bundle.bundle import Bundle
from runpack.bundle.code import CodeRoot
from runpack.bundle.fingerprint import FOLDER


class FrozenMember(NamedTuple):
    header: TarInfo
    modified: int | None  # None for a folder or a link, and in a bundle that has no times


def frozen_members(bundle: Bundle, root: CodeRoot) -> dict[str, FrozenMember]:
    """By path from the root, in the order of the tar."""
    headers = bundle.code_headers(root)
    times: dict[str, int] = {}
    if root.times:
        files = [header.name for header in headers if header.isreg()]
        try:
            times = dict(zip(files, frozen_times(bundle, root), strict=True))
        except ValueError:
            raise bundle.damaged(root.times.member) from None
    return {header.name: FrozenMember(header, times.get(header.name)) for header in headers}


def frozen_times(bundle: Bundle, root: CodeRoot) -> list[int]:
    """Of each regular file, in the order of the tar. Empty if the bundle has no times."""
    if not root.times:
        return []
    lines = b"".join(bundle.checked(root.times.member).chunks()).split()
    if not all(re.fullmatch(rb"-?\d{1,20}", line) for line in lines):
        raise bundle.damaged(root.times.member)
    return list(map(int, lines))


def frozen_digests(bundle: Bundle, root: CodeRoot) -> dict[str, str]:
    """What each member holds, by its path from the root, in the form of `digest_on_disk`."""
    digests = {}
    with bundle.open_code(root) as tar:
        for header in bundle.code_headers(root):
            if header.isreg() and (content := tar.extractfile(header)):
                digests[header.name] = _sha256(content)
            else:
                digests[header.name] = f"link:{header.linkname}" if header.issym() else FOLDER
    return digests


def digest_on_disk(path: Path) -> str | None:
    """A file's sha256, `link:` and a link's target, or FOLDER. None if it is gone, or is none of these."""
    if path.is_symlink():
        return f"link:{os.readlink(path)}"
    if path.is_file():
        return sha256_of(path)
    return FOLDER if path.is_dir() else None


def as_seconds(nanoseconds: int) -> str:
    """A time as tar, touch and stat write it."""
    return f"{Decimal(nanoseconds).scaleb(-9):.9f}"


def _sha256(content: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks(content):
        digest.update(chunk)
    return digest.hexdigest()
