"""Tells when a bundle is older than the work tree that it was built from."""

from __future__ import annotations

import contextlib
import os
import posixpath
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle
from runpack.bundle.code import CodeRoot
from runpack.bundle.frozen_files import digest_on_disk, frozen_digests, frozen_members
from runpack.paths import filetypes, trust

_LISTED = 10


def note_frozen(bundle: Bundle, began: int) -> None:
    """Remember when this user began to freeze it, in nanoseconds. A bundle itself holds no clock time."""
    bundle.store.remember("frozen-at", bundle.id, began)


def warn(bundle: Bundle, reporter: Reporter) -> None:
    """Name the files that differ, if the user built it and is now in one of its code folders."""
    roots = bundle.manifest.code
    with contextlib.suppress(OSError):  # what cannot be read must not stop the run
        here = os.getcwd()
        if not any(is_within(here, root.mount_points[0]) for root in roots):
            return
        began = bundle.store.recall("frozen-at", bundle.id)
        if not (began or trust.is_own(bundle)):
            return
        found = {path: how for root in roots for path, how in _differences(bundle, root, began or time.time_ns())}
        found |= dict.fromkeys(_changed_loose_files(bundle), "changed")
        if names := [f"{os.path.relpath(path, here)} ({how})" for path, how in found.items()]:
            more = f" and {len(names) - _LISTED:,} more" * (len(names) > _LISTED)
            reporter.warn(
                f"{bundle.label} is older than this work tree, and runs without these edits: "
                f"{', '.join(names[:_LISTED])}{more}. "
                "Build again, or freeze and submit at once: runpack run [-- COMMAND]"
            )


def _differences(bundle: Bundle, root: CodeRoot, began: int) -> Iterator[tuple[Path, str]]:
    top, members = Path(root.mount_points[0]), frozen_members(bundle, root)
    touched = []
    for name, (header, modified) in members.items():
        if header.isdir():
            continue
        if not os.path.lexists(top / name):
            yield top / name, "removed"
            continue
        status = (top / name).lstat()
        if header.issym():
            if digest_on_disk(top / name) != f"link:{header.linkname}":
                yield top / name, "changed"
        elif status.st_size != header.size:
            yield top / name, "changed"
        elif status.st_mtime_ns != modified or status.st_ctime_ns > began:
            touched.append(name)
    frozen = frozen_digests(bundle, root) if touched else {}
    yield from ((top / name, "changed") for name in touched if digest_on_disk(top / name) != frozen[name])
    folders = ["", *(name for name, member in members.items() if member.header.isdir())]
    yield from ((path, "new") for folder in folders for path in _new_code(top, folder, members, began))


def _new_code(top: Path, folder: str, frozen: Collection[str], began: int) -> Iterator[Path]:
    """Sources, configs and packages. What is older than the build was left out on purpose."""
    for path in sorted((top / folder).glob("*")):
        if posixpath.join(folder, path.name) not in frozen and path.lstat().st_ctime_ns > began:
            is_code = filetypes.is_source(path.name) or path.suffix in (".yaml", ".yml", ".toml")
            if is_code or filetypes.is_package(str(path)):
                yield path


def _changed_loose_files(bundle: Bundle) -> Iterator[Path]:
    for file in bundle.manifest.files:
        path = Path(file.mount_points[0])
        if file.modified and path.is_file() and digest_on_disk(path.resolve()) != file.blob.sha256:
            yield path
