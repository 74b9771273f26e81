"""What git knows about the part of a code root that one repository, or none, governs."""

from __future__ import annotations

import functools
import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.git import (
    IgnoreRules,
    borrow_repository,
    enclosing_repository,
    git_is_installed,
    is_repository,
    open_repository,
)
from runpack.freeze.code.git_state import Checkout
from runpack.paths import filetypes


def parents_of(paths: Iterable[str]) -> set[str]:
    parents: set[str] = set()
    for path in paths:
        while (path := posixpath.dirname(path)) not in parents:
            parents.add(path)
    return parents


class Scope:
    """Answers for absolute paths below `top`, and tells the checkout which of them were frozen."""

    def __init__(self, top: Path, rules: IgnoreRules | None, checkout: Checkout | None) -> None:
        self._top = top
        self._cut, self._rules, self._checkout = len(f"{top}/"), rules, checkout
        self._files = frozenset(checkout.omitted if checkout else ())
        self._folders = parents_of(self._files)
        self._source_folders = parents_of(filter(filetypes.is_source, self._files))

    def tracks(self, path: str) -> bool:
        """Whether git tracks `path` or, if it is a folder, anything in it."""
        return path[self._cut :] in self._files or path[self._cut :] in self._folders

    def hides(self, path: str) -> bool:
        """Whether git was told to overlook changes to the tracked file `path`."""
        return bool(self._checkout and path[self._cut :] in self._checkout.hidden)

    def is_as_committed(self, path: str) -> bool:
        """Whether a file is as committed, byte for byte, so that one which a filter decrypts is not."""
        if not self._checkout:
            return False
        committed = self._checkout.git.ask("rev-parse", "--quiet", "--verify", f"HEAD:{path[self._cut :]}")
        return bool(committed) and committed == self._checkout.git.ask("hash-object", "--no-filters", "--", path)

    @functools.cached_property
    def is_owner_only(self) -> bool:
        """Whether owner-only files are the norm here, for the source as for the rest, as under umask 077."""
        files = [f"{self._top}/{file}" for file in self._files] or filetypes.files_in(str(self._top))
        if not files:
            return filetypes.is_owner_only(os.stat(self._top).st_mode)
        source = list(filter(filetypes.is_source, files))
        return filetypes.are_mostly_owner_only(source or files) and filetypes.are_mostly_owner_only(files)

    def has_source_in(self, folder: str) -> bool:
        """Whether `folder` holds tracked source, or is a submodule."""
        return folder[self._cut :] in self._source_folders or folder[self._cut :] in self._files

    def ignored_among(self, paths: Iterable[str]) -> set[str]:
        untracked = {path[self._cut :]: path for path in paths if not self.tracks(path)}
        ignored = self._rules.ignored_among(list(untracked)) if self._rules else ()
        return {untracked[path] for path in ignored}

    def note_frozen(self, path: str, *, is_ignored: bool, is_covered: bool = False) -> None:
        """Tell the checkout that `path` was frozen. If `is_covered`, an ignored folder above it is noted whole."""
        if not self._checkout:
            return
        if self.tracks(path):
            self._checkout.omitted.discard(path[self._cut :])
        elif is_ignored:
            self._checkout.ignored.append(path[self._cut :])
        elif not is_covered:
            self._checkout.has_untracked = True


@dataclass
class Scopes:
    """Opens the scopes of one walk, and keeps the repositories among them."""

    scratch: Path
    checkouts: dict[Path, Checkout] = field(default_factory=dict)  # by the folder where the walk entered
    warnings: list[str] = field(default_factory=list)

    @contextmanager
    def of_root(self, root: Path) -> Iterator[Scope]:
        top = enclosing_repository(root)
        if top and top != root and git_is_installed() and (git := open_repository(top)):
            subfolder = str(root.relative_to(top))
            checkout = Checkout(git, subfolder)
            with IgnoreRules.of(git) as rules:
                if checkout.index or not rules.ignored_among([subfolder]):
                    self.checkouts[root] = checkout
                    yield Scope(top, rules, checkout)
                    return
        with self.of_folder(root) as scope:
            yield scope

    @contextmanager
    def of_folder(self, folder: Path) -> Iterator[Scope]:
        if not git_is_installed():
            if enclosing_repository(folder) or (folder / ".gitignore").exists():
                raise RunpackError(
                    f"git is not installed, so runpack cannot tell which files of {folder} are ignored",
                    "Install git, or load its module, and build again.",
                )
            yield Scope(folder, None, None)
            return
        git = open_repository(folder) if is_repository(folder) else None
        if git:
            self.checkouts[folder] = Checkout(git, None)
        elif is_repository(folder):
            self.warnings.append(f"git finds no repository through {folder}/.git, so no commit is recorded.")
        with IgnoreRules.of(git or borrow_repository(folder, self.scratch)) as rules:
            yield Scope(folder, rules, self.checkouts.get(folder))
