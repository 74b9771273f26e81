"""Freezing the code of a run: for each root, a tar of its files and the state of its repositories."""

from __future__ import annotations

import itertools
import os
import posixpath
import re
import time
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from runpack.base.errors import RunpackError
from runpack.base.files import is_within, numbered
from runpack.base.git import enclosing_repository, git_is_installed, open_repository
from runpack.base.hostpath import holds_home
from runpack.base.report import Reporter
from runpack.bundle.code import CodeRoot, GitState, NestedRepository
from runpack.bundle.store import Store
from runpack.credentials.scanner import Scanner
from runpack.freeze.code.git_state import record_git_state
from runpack.freeze.code.git_withheld import WalkResult
from runpack.freeze.code.packing import ChangedError, pack_code
from runpack.freeze.code.scopes import Scopes
from runpack.freeze.code.selection import CodeSelection, LeftOut
from runpack.freeze.code.worktree import Rules, Walk
from runpack.paths.aliases import names_of
from runpack.paths.filetypes import is_environment
from runpack.recipe.patterns import Patterns

_PAUSES = (0.2, 1.0)  # seconds before each new try, when a file changed under the build


class FrozenCode(NamedTuple):
    roots: tuple[CodeRoot, ...]  # the one that holds the main folder first; a root may lie inside another
    in_place: tuple[Path, ...]  # not frozen, though a run may need them
    private: tuple[Path, ...]  # those of `in_place` that may hold a credential, or that only their owner may read
    outside_links: tuple[Path, ...]  # frozen symlinks that lead out of every root
    left_out: tuple[LeftOut, ...]
    frozen_extras: tuple[Path, ...]  # frozen although git ignores them
    pinned: tuple[Path, ...] = ()  # frozen files to mount on top of the folder of `in_place` that holds them
    permissions: int = 0o444  # the read bits that all frozen files have, seen from their root


def find_root(folder: Path) -> Path:
    """The real top of the outermost superproject that holds `folder`, or else the folder itself."""
    folder = Path(os.path.realpath(folder))
    top = enclosing_repository(folder)
    # Git is asked only where a repository lies further out.
    while top and enclosing_repository(top.parent) and git_is_installed() and (git := open_repository(top)):
        outer = git.ask("rev-parse", "--show-superproject-working-tree")
        if not outer or holds_home(Path(outer)):
            break
        top = Path(outer)
    return top or folder


def freeze_code(
    roots: Sequence[Path],
    *,
    include: Sequence[str],
    exclude: Sequence[str],
    named: Collection[Path],
    never: Collection[Path],
    store: Store,
    scanner: Scanner,
    reporter: Reporter,
) -> FrozenCode:
    """Freeze `roots` into `store`, and show `scanner` all that was frozen. docs/reference/code.md has the rules."""
    names = _names_by_root(roots)
    rules = Rules(
        include=Patterns(include),
        included_names=set(map(posixpath.basename, include)),
        exclude=Patterns(exclude),
        named=set(map(str, named)),
        never={*map(str, never), os.path.realpath(store.root)},
        roots=set(names),
    )
    frozen: dict[str, CodeRoot] = {}
    total = CodeSelection()
    for real in sorted(names, key=len):  # outer roots first, as they take in the inner ones
        if real in total.merged_roots and _has_no_name_of_its_own(names[real], frozen.values()):
            continue
        name = _free_name(real, taken={root.name for root in frozen.values()})
        points = _mount_points(names[real], names)
        frozen[real], selection = _freeze_patiently(_Root(name, points, rules, store, scanner, reporter))
        total.absorb(selection)
    for warning in total.warnings:
        reporter.warn(warning)

    holders = (max((root for root in frozen if is_within(real, root)), key=len) for real in names)
    covered = [*rules.never, *(point for root in frozen.values() for point in root.mount_points)]
    return FrozenCode(
        roots=tuple(frozen[real] for real in dict.fromkeys(holders)),
        in_place=_paths(total.in_place),
        private=_paths(total.private),
        outside_links=_paths(link for link in total.links if _leads_outside(link, covered)),
        left_out=tuple(dict.fromkeys(total.left_out)),
        frozen_extras=_paths(total.extras),
        pinned=_paths(total.pinned),
        permissions=total.permissions | 0o400,
    )


class _Root(NamedTuple):
    name: str
    mount_points: tuple[str, ...]
    rules: Rules
    store: Store
    scanner: Scanner
    reporter: Reporter

    def freeze(self) -> tuple[CodeRoot, CodeSelection]:
        folder = Path(self.mount_points[0])
        with self.store.scratch() as scratch:
            scopes = Scopes(scratch)
            selection = Walk(folder, self.rules, scopes).select()
        selection.warnings += scopes.warnings
        paths = [path[len(f"{folder}/") :] for path in selection.frozen]
        kept_out = {*selection.skipped, *selection.in_place, *(str(left.path) for left in selection.left_out)}
        kept_out.update(path for path in self.rules.never if is_within(path, folder))
        outcome = WalkResult(str(folder), set(selection.frozen), kept_out, set(selection.private), self.rules.exclude)
        selection.frozen.clear()
        with self.reporter.task(f"Freezing {folder}", selection.size) as advance:
            packed = pack_code(folder, paths, self.store, self.scanner, advance)
            states = {
                place: record_git_state(checkout, outcome, self.store, self.scanner, self.reporter)
                for place, checkout in scopes.checkouts.items()
            }
        states = {place: _with_nested_changes(place, states) for place in states}
        root = CodeRoot(
            name=self.name,
            tar=packed.tar,
            times=packed.times,
            file_count=selection.file_count,
            mount_points=self.mount_points,
            git=states.pop(folder, None),
            nested=tuple(
                NestedRepository(path=str(place.relative_to(folder)), git=state) for place, state in states.items()
            ),
        )
        return root, selection


def _freeze_patiently(root: _Root) -> tuple[CodeRoot, CodeSelection]:
    for pause in _PAUSES:
        try:
            return root.freeze()
        except ChangedError:
            time.sleep(pause)
    return root.freeze()


def _with_nested_changes(place: Path, states: dict[Path, GitState]) -> GitState:
    dirty = any(state.dirty for inner, state in states.items() if is_within(inner, place))
    return states[place].model_copy(update={"dirty": dirty})


def _names_by_root(roots: Sequence[Path]) -> dict[str, set[str]]:
    names: dict[str, set[str]] = {}
    for root in roots:
        if not os.path.isdir(root):
            raise RunpackError(f"the code root {root} is not a folder", "Correct `code` in the recipe.")
        real, *others = names_of(root)
        if holds_home(Path(real)):
            raise RunpackError(
                f"{root} cannot be a code root: that would freeze your whole home folder",
                "Put the project in a folder of its own and build from there, or set `code` in the recipe.",
            )
        if is_environment(real):
            raise RunpackError(
                f"{root} cannot be a code root: it is itself a Python environment",
                "Make the environment in a folder of its own, such as .venv.",
            )
        names.setdefault(real, set()).update([real, *others])
    return names


def _mount_points(own: set[str], names: dict[str, set[str]]) -> tuple[str, ...]:
    """The real path, then each other name that no frozen symlink provides."""
    real = os.path.realpath(min(own))

    def passes_a_frozen_link(name: str) -> bool:
        return any(
            os.path.normpath(f"{outer}/{os.path.relpath(name, alias)}") != real
            for outer, aliases in names.items()
            for alias in aliases
            if outer != real and is_within(name, alias)
        )

    return (real, *sorted(itertools.filterfalse(passes_a_frozen_link, own - {real})))


def _has_no_name_of_its_own(names: Iterable[str], outer: Collection[CodeRoot]) -> bool:
    return all(any(is_within(name, point) for root in outer for point in root.mount_points) for name in names)


def _free_name(real: str, taken: Collection[str]) -> str:
    stem = re.sub(r"[^A-Za-z0-9._-]+", "_", os.path.basename(real)).lstrip(".-")[:100] or "code"
    return next(name for name in numbered(stem, "-") if name not in taken)


def _leads_outside(link: str, covered: Collection[str]) -> bool:
    # The first step counts too: a link that comes back by way of an outside link needs that one.
    step = os.path.join(os.path.dirname(link), os.readlink(link))
    places = [os.path.realpath(link), os.path.normpath(step)]
    return not all(any(is_within(place, folder) for folder in covered) for place in places)


def _paths(paths: Iterable[str]) -> tuple[Path, ...]:
    return tuple(map(Path, dict.fromkeys(paths)))
