"""The file that `-o` names. Without `force`, only a bundle is replaced, since that can be built again."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.report import Advance
from runpack.bundle import archive
from runpack.bundle.archive import Entry
from runpack.bundle.manifest import MANIFEST, MAX_TEXT, Manifest, parse_saved
from runpack.bundle.readers import Readers


def check(path: Path, force: bool) -> None:
    if path.is_dir() or not os.access(path.parent, os.W_OK | os.X_OK):
        problem = "it is a folder" if path.is_dir() else f"{path.parent} is missing or read-only"
        raise RunpackError(f"cannot write the bundle to {path}: {problem}", "Name another file with -o.")
    if path.exists() and not path.is_file():
        raise RunpackError(f"cannot write the bundle to {path}: it is not a regular file")
    if not force and os.path.lexists(path) and (what := _other_than_a_bundle(path)):
        raise RunpackError(f"{path} exists, and {what}", "Name another file with -o, or replace it with --force.")


def write(path: Path, entries: Sequence[Entry], advance: Advance, shown_to: Readers, force: bool) -> None:
    """A symlink at `path` is replaced itself, and the file that it leads to stays."""
    archive.write(path, entries, advance, shown_to, lambda found: check(found, force))


def _other_than_a_bundle(path: Path) -> str | None:
    try:
        members = archive.index(path)
        if MANIFEST not in members or members[MANIFEST].size > MAX_TEXT:
            return "is not a bundle"
        manifest = parse_saved(Manifest, b"".join(members[MANIFEST].chunks()), MANIFEST)
    except (RunpackError, OSError):  # what is damaged may have been an archive
        return "is not a bundle, or is a damaged one"
    return "is an archive, with more than a bundle" if members.keys() - {MANIFEST, *manifest.members} else None
