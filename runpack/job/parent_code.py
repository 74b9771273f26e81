"""Holds the code of the run that `--from` names against the new bundle's, to tell who changed which file."""

from __future__ import annotations

import hashlib
import operator
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from runpack.base.errors import RunpackError
from runpack.base.files import write_atomically
from runpack.bundle.bundle import Bundle, open_bundle
from runpack.bundle.code import CodeRoot
from runpack.bundle.fingerprint import FOLDER
from runpack.bundle.frozen_files import digest_on_disk, frozen_digests
from runpack.bundle.store import Store
from runpack.job.plan.plan import Ancestry, InheritedFile
from runpack.paths.mounts import FILES_FOLDER, points_below
from runpack.runs import causes
from runpack.runs.catalog import Run
from runpack.runs.record import LIVE_STATES

_EMPTY = hashlib.sha256().hexdigest()
_NAMED = 10

Versions = dict[str, tuple[str, str]]  # by path: its digest in the parent's bundle and in the new one, or ""


class ParentCode(NamedTuple):
    ancestry: Ancestry
    versions: dict[str, Versions]  # by the names of the new bundle's roots

    def write(self, folder: Path, prefix: str = "") -> None:
        """The tables that the job's `inherit_work` reads."""
        for name, versions in self.versions.items():
            fields = (field for path, pair in versions.items() for field in (path, *pair))
            write_atomically(
                folder / f"{prefix}{name}.versions", os.fsencode("".join(f"{field}\0" for field in fields))
            )


def compare(parent: Run, bundle: Bundle) -> ParentCode:
    """Refuses a conflict that can be seen already. The job looks again, as the parent may have yet to end."""
    parts = parent.points() or [parent]
    old = _bundle_of(parent, bundle.store)
    pairs = list(_paired(old.manifest.code, bundle.manifest.code))
    versions = {}
    for theirs, ours in pairs:
        before = frozen_digests(old, theirs)
        after = before if ours.tar == theirs.tar else frozen_digests(bundle, ours)
        # A file that was mounted inside the code has left an empty one there, which is nobody's change.
        inside = sorted(points_below(theirs.mount_points, old.manifest, parts[0].record.bindings))
        before = {path: _EMPTY for path in inside if after.get(path, FOLDER) != FOLDER} | before
        versions[ours.name] = {path: (before.get(path, ""), after.get(path, "")) for path in before | after}
    files = tuple(
        InheritedFile(f"{FILES_FOLDER}/{at}", f"{FILES_FOLDER}/{index}", theirs_file.blob.sha256, file.blob.sha256)
        for index, file in enumerate(bundle.manifest.files)
        for at, theirs_file in enumerate(old.manifest.files)
        if theirs_file.mount_points[0] == file.mount_points[0]
    )
    code = ParentCode(Ancestry(tuple((theirs.name, ours.name) for theirs, ours in pairs), files), versions)
    if found := [path for part in parts if part.record.state not in LIVE_STATES for path in _conflicts(part, code)]:
        lines = "".join(f"\n  {path}" for path in found[:_NAMED]) + "\n  and more" * (len(found) > _NAMED)
        raise RunpackError(
            f"--from {parent.record.id}: that run changed files which this bundle has changed too:{lines}",
            causes.HOW_TO_CHOOSE,
        )
    return code


def _bundle_of(parent: Run, store: Store) -> Bundle:
    for holder in (store, Store(Path(parent.record.store))):
        if holder.manifest_path(parent.record.bundle).exists():
            bundle = open_bundle(parent.record.bundle, holder)
            if all(holder.has(root.tar) for root in bundle.manifest.code):
                return bundle
    name = parent.record.id
    raise RunpackError(
        f"--from {name}: its bundle {parent.record.bundle[:12]} is not in the store {store.root}, "
        "so what that run wrote cannot be told from its code",
        f"Put it back: runpack verify FILE --restore. Or start from its output alone: --path output={name}",
    )


def _paired(old: Sequence[CodeRoot], new: Sequence[CodeRoot]) -> Iterator[tuple[CodeRoot, CodeRoot]]:
    """By place, then by name. The main roots belong together even if the checkout was renamed."""
    left, waiting = list(old), list(new)
    for key in map(operator.attrgetter, ("mount_points", "name")):
        for ours in list(waiting):
            if theirs := next((root for root in left if key(root) == key(ours)), None):
                left.remove(theirs)
                waiting.remove(ours)
                yield theirs, ours
    if left and waiting and (left[0], waiting[0]) == (old[0], new[0]):
        yield old[0], new[0]


def _conflicts(parent: Run, code: ParentCode) -> Iterator[Path]:
    changed = [(file.theirs, (file.old, file.new)) for file in code.ancestry.files]
    for theirs, ours in code.ancestry.roots:
        changed += [(f"{theirs}/{path}", pair) for path, pair in code.versions[ours].items() if pair[0] != pair[1]]
    for name, (old, new) in changed:
        path = parent.folder.work / name
        is_direct = path.parent.resolve() == parent.folder.work.resolve() / Path(name).parent
        if old != new and is_direct and digest_on_disk(path) not in (None, old, new):
            yield path
