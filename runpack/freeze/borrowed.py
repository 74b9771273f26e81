"""`--image BUNDLE|RUN|ARCHIVE`: another bundle's image, with the code that is here.

The image's editable installs point at that bundle's code folders. So a folder here that is a copy of one is mounted in
its place too, and the others come along as they were frozen.
"""

from __future__ import annotations

import os
import re
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from runpack.base.errors import RunpackError
from runpack.base.files import is_within, numbered
from runpack.base.report import Reporter
from runpack.bundle import manifest as members
from runpack.bundle.bundle import Bundle
from runpack.bundle.code import CodeRoot
from runpack.bundle.frozen_files import frozen_members
from runpack.bundle.manifest import Manifest
from runpack.freeze.image.source import FrozenImage
from runpack.paths import filetypes, trust
from runpack.recipe import template
from runpack.recipe.draft import Draft
from runpack.recipe.frozen import Recipe
from runpack.runs.home import Home


class Lender(NamedTuple):
    bundle: Bundle
    label: str

    @classmethod
    def named_by(cls, draft: Draft, home: Home) -> Lender | None:
        """None where the image is of another kind."""
        wanted = draft.written.image
        if wanted.source == "host" or re.match(r"[\w-]+:", wanted.source):
            return None
        from runpack.job import subject  # slow to load

        path = draft.path(wanted.source, "image")
        if filetypes.is_run_folder(str(path)) or (
            path.is_file() and filetypes.is_bundle(str(path), path.stat().st_size)
        ):
            bundle = subject.find(path, home).bundle
        elif found := None if path.exists() else subject.search(wanted.source, home):
            bundle = found.bundle
        else:
            return None
        if keys := sorted(wanted.model_fields_set - {"source"}):
            raise RunpackError(f"image: {keys[0]} cannot change the image of {wanted.source}", "Remove it.")
        if draft.written.script:
            raise RunpackError(
                f"a launch script chooses its own environment, and cannot have that of {wanted.source}",
                f"Give its command: runpack run --image {wanted.source} -- COMMAND",
            )
        return cls(bundle, os.path.basename(wanted.source))

    @property
    def live_sources(self) -> list[Path]:
        """Its other code folders, where they are the user's own and still here. These are frozen anew."""
        others = self.bundle.manifest.code[1:] if trust.is_own(self.bundle) else ()
        return [Path(root.mount_points[0]) for root in others if os.path.isdir(root.mount_points[0])]

    def image(self, reporter: Reporter) -> FrozenImage:
        from runpack.job import start  # slow to load, and no other build needs it

        bundle = self.bundle
        start.admit(bundle, reporter)
        requirements, conda_list = (
            os.fsdecode(bundle.read(name)) if name in bundle.manifest.members else ""
            for name in (members.REQUIREMENTS, members.CONDA_LIST)
        )
        return FrozenImage(bundle.manifest.image, requirements, conda_list)

    def with_variables(self, recipe: Recipe, reporter: Reporter) -> Recipe:
        """Those that were frozen with the image, such as PYTHONPATH, unless the recipe or the shell has its own."""
        theirs = self.bundle.recipe.env
        taken = {
            name: value
            for name, value in theirs.items()
            if name not in (*recipe.env, *recipe.secrets) and not template.names_in(value)
        }
        if taken:
            reporter.note(f"variables {', '.join(taken)}: as in {self.label}")
        return recipe.model_copy(update={"env": taken | recipe.env})

    def with_code(self, manifest: Manifest, reporter: Reporter) -> Manifest:
        """With code at each place where the image expects some."""
        own, carried = {root.name: root for root in manifest.code}, list[CodeRoot]()
        names: dict[str, str] = {}
        for theirs in self.bundle.manifest.code:
            place = theirs.mount_points[0]
            copy = self._copy_of(theirs, (root for root in manifest.code if root.name not in names))
            if copy:
                names[copy.name] = theirs.name
                points = tuple(dict.fromkeys([*copy.mount_points, *theirs.mount_points]))
                own[copy.name] = copy.model_copy(update={"mount_points": points})
                manifest = _also_below(manifest, copy.mount_points[0], points[len(copy.mount_points) :])
            elif not (os.path.isdir(place) and any(is_within(place, root.mount_points[0]) for root in manifest.code)):
                carried.append(theirs)
                reporter.note(f"code from {self.label}, as it was frozen: {place}")
        roots = [*(root.model_copy(update={"name": names.get(name, name)}) for name, root in own.items()), *carried]
        absent = (file for file in self.bundle.manifest.files if not os.path.lexists(file.mount_points[0]))
        return manifest.model_copy(update={"code": tuple(_named_apart(roots)), "files": (*manifest.files, *absent)})

    def _copy_of(self, theirs: CodeRoot, among: Iterable[CodeRoot]) -> CodeRoot | None:
        """The root that is in the same place, or else the one that has most of its files, if that is half of them."""
        candidates = list(among)
        if same := next((root for root in candidates if {*root.mount_points} & {*theirs.mount_points}), None):
            return same
        wanted = {name for name, member in frozen_members(self.bundle, theirs).items() if not member.header.isdir()}
        shared = {root.name: len(wanted.intersection(self._names_in(root))) for root in candidates}
        best = max(candidates, key=lambda root: shared[root.name], default=None)
        return best if best and 2 * shared[best.name] >= len(wanted) > 0 else None

    def _names_in(self, root: CodeRoot) -> list[str]:
        with tarfile.open(self.bundle.store.path(root.tar), "r:") as tar:
            return tar.getnames()


def _also_below(manifest: Manifest, top: str, others: tuple[str, ...]) -> Manifest:
    """Data that lies in a code folder is at the same place under that folder's other names."""

    def extended(points: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        more = (other + point[len(top) :] for point in points if is_within(point, top) for other in others)
        return {"mount_points": (*points, *more)}

    paths = tuple(path.model_copy(update=extended(path.mount_points)) for path in manifest.paths)
    files = tuple(file.model_copy(update=extended(file.mount_points)) for file in manifest.files)
    return manifest.model_copy(update={"paths": paths, "files": files})


def _named_apart(roots: Iterable[CodeRoot]) -> Iterator[CodeRoot]:
    taken: set[str] = set()
    for root in roots:
        taken.add(name := next(name for name in numbered(root.name, "-") if name not in taken))
        yield root.model_copy(update={"name": name})
