"""Tells which project a run belongs to: that of its code, and the one from which it was submitted."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from runpack.base import hostpath
from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.runs.record import Origin, Record

if TYPE_CHECKING:
    from runpack.bundle.bundle import Bundle


class Project(NamedTuple):
    """A git work tree or, outside one, a folder."""

    top: str  # its real path
    is_repository: bool

    @classmethod
    def at(cls, folder: str) -> Project:
        real = Path(os.path.realpath(folder))
        for top in (real, *real.parents):
            if os.path.exists(top / ".git") and not hostpath.holds_home(top):  # a repository of dotfiles is none
                return cls(str(top), True)
        return cls(str(real), False)

    @classmethod
    def here(cls) -> Project:
        try:
            return cls.at(os.getcwd())
        except FileNotFoundError:  # the folder was deleted
            return cls("/", False)

    @property
    def is_evident(self) -> bool:
        """Whether it is a project even while it has no runs."""
        return self.is_repository or os.path.exists(f"{self.top}/runpack.yaml")

    def has(self, record: Record) -> bool:
        origin = origin_of(record)
        if self.top in (origin.project, origin.submitted_from):
            return True
        return bool(origin.project and not self.is_repository and is_within(self.top, origin.project))


def describe(bundle: Bundle, submitted_from: Project | None = None) -> Origin:
    """Only the code root of its working folder counts: an editable install is a root of many projects' bundles."""
    recipe = bundle.recipe
    holders = [root for root in bundle.manifest.code if any(is_within(recipe.workdir, p) for p in root.mount_points)]
    root = max(holders, key=lambda root: len(root.mount_points[0]), default=None)
    git = root and root.git
    return Origin(
        project=Project.at(root.mount_points[0]).top if root else None,
        submitted_from=(submitted_from or Project.at(recipe.workdir)).top,
        commit=git.commit if git else None,
        is_dirty=bool(git and git.dirty),
        command=tuple(word for step in recipe.steps for word in step.command),
        metrics=tuple(recipe.metrics),
    )


def origin_of(record: Record) -> Origin:
    """Where the record does not say, its bundle does."""
    return record.origin or _of_stored(record.bundle, record.store)


@functools.cache
def _of_stored(bundle_id: str, store: str) -> Origin:
    from runpack.bundle.bundle import Bundle  # slow to load
    from runpack.bundle.store import Store

    try:
        holder = Store(Path(store))
        return describe(Bundle(holder.manifest_path(bundle_id).read_bytes(), holder))
    except (RunpackError, OSError):
        return Origin()
