"""Finds the files that a run made, changed or removed, in its own folders and in those that it shares."""

from __future__ import annotations

import functools
import os
import posixpath
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from runpack.agent import layout
from runpack.agent.layout import BORROWED
from runpack.base.files import chunks, is_within
from runpack.base.walk import Found, Tree
from runpack.bundle.bundle import Bundle
from runpack.bundle.code import FROZEN_AT, CodeRoot
from runpack.bundle.fingerprint import FOLDER, Item
from runpack.bundle.frozen_files import FrozenMember, frozen_members
from runpack.bundle.path_kinds import kind_of
from runpack.paths import inputs, lending
from runpack.paths.mounts import FILES_FOLDER, points_below
from runpack.runs.catalog import Run
from runpack.runs.files import holder_of
from runpack.runs.record import Binding, Written
from runpack.runs.results.span import Span


class Product(NamedTuple):
    name: str  # such as output/model.pt
    found: Found | None  # None for a file that was removed
    is_own: bool  # the run's work, as far as can be told
    is_late: bool  # changed after the run's end

    @property
    def is_folder(self) -> bool:
        return bool(self.found and self.found.is_folder and not self.found.is_closed)

    @property
    def size(self) -> int:
        return self.found.status.st_size if self.found else 0


class Products:
    """Iterates over a run's products. It follows no link, and raises TooLargeError for a tree beyond `limit`."""

    def __init__(self, run: Run, bundle: Bundle, span: Span, limit: int | None) -> None:
        self.written: dict[str, Written] = {}  # by binding, once all products have been seen
        self._run, self._bundle, self._span, self._limit = run, bundle, span, limit

    def __iter__(self) -> Iterator[Product]:
        folder, manifest = self._run.folder, self._bundle.manifest
        yield from (self._product(name, found) for name, found in self._named("output", Tree(str(folder.output))))
        home = folder.path / "home"
        settings = [entry.name for entry in home.glob(".*")]
        for name, found in self._named("home", Tree(str(home), left_out={*settings, *self._mounted_in([layout.HOME])})):
            yield self._product(name, found)
        for root in manifest.code:
            yield from self._of_code(root)
        for index, file in enumerate(manifest.files):
            for _, found in self._named("", Tree(str(folder.work / FILES_FOLDER / str(index)))):
                if self._span.holds(found.status) and found.status.st_mtime > self._unpacked:
                    yield self._product(f"files{file.mount_points[0]}", found)
        for binding in self._run.record.walked:
            if not binding.read_only:
                yield from self._of_shared(binding)

    @property
    def _unpacked(self) -> float:
        """When work/ was whole."""
        return self._run.folder.work.stat().st_mtime

    def _product(self, name: str, found: Found, is_own: bool = True) -> Product:
        return Product(name, found, is_own, self._span.is_late(found.status))

    def _named(self, place: str, tree: Tree, more: int = 0) -> Iterator[tuple[str, Found]]:
        if os.path.isdir(tree.top) and not tree.prefix:
            yield place, Found("", tree.top, os.lstat(tree.top))
        for found in tree.walk(follow_links=False, limit=self._limit and self._limit + more):
            yield f"{place}/{found.path or posixpath.basename(tree.top)}", found

    def _of_code(self, root: CodeRoot) -> Iterator[Product]:
        top, mounted = self._run.folder.work / root.name, self._mounted_in(root.mount_points)
        if not top.is_dir():
            return
        frozen, place = frozen_members(self._bundle, root), f"work/{root.name}"
        repositories = {posixpath.join(path, ".git") for path in self._bundle.manifest.repositories_in_work(root)}
        for name, found in self._named(place, Tree(str(top), left_out=mounted | repositories), more=len(frozen)):
            member = frozen.pop(found.path, None)
            if not member and self._is_as_lent(f"{root.name}/{found.path}", found):
                continue
            if "__pycache__" not in found.path.split("/") and (
                found.is_folder or not self._is_as_frozen(found, member, root)
            ):
                yield self._product(name, found)
        gone = (path for path, member in frozen.items() if not member.header.isdir())
        yield from self._removed(place, top, (path for path in gone if not any(is_within(path, m) for m in mounted)))

    @functools.cached_property
    def _lent(self) -> dict[str, str]:
        return {item.path: item.link for item in lending.saved(self._run.whole_folder) if item.link}

    def _is_as_lent(self, path: str, found: Found) -> bool:
        """A folder that was lent as one link becomes a folder of links when the program enters it."""
        if not (stat.S_ISLNK(found.status.st_mode) and (top := holder_of(path, self._lent))):
            return False
        lent, text = self._lent[top].removeprefix(BORROWED) + path[len(top) :], os.readlink(found.location)
        return (
            path == top or text.removeprefix(BORROWED) == lent or (os.path.islink(lent) and os.readlink(lent) == text)
        )

    def _is_as_frozen(self, found: Found, member: FrozenMember | None, root: CodeRoot) -> bool:
        status = found.status
        if not member or stat.S_ISLNK(status.st_mode):
            return bool(member and member.header.issym() and os.readlink(found.location) == member.header.linkname)
        if not member.header.isreg() or member.header.size != status.st_size:
            return False
        # A file system may keep whole seconds. A bundle with no times gives its files that of the unpacking.
        is_dated = member.modified is not None and member.modified // 10**9 == int(status.st_mtime)
        if not (is_dated or status.st_mtime == FROZEN_AT or status.st_mtime <= self._unpacked):
            return False
        if status.st_ctime < self._unpacked:
            return True
        with self._bundle.open_code(root) as tar, open(found.location, "rb") as file:
            original = tar.extractfile(member.header)
            return bool(original) and all(original.read(len(chunk)) == chunk for chunk in chunks(file))  # type: ignore[union-attr]

    def _of_shared(self, binding: Binding) -> Iterator[Product]:
        is_output = kind_of(binding).is_per_run
        place = posixpath.normpath(f"output/{binding.name}") if is_output else f"paths/{binding.name}"
        tree, before, span = self._tree(binding), self._held_before(binding), self._span
        is_touched, added, replaced = False, 0, []
        for name, found in self._named(place, tree):
            was_there = before is not None and before.pop(found.path, None) is not None
            # A program can set a file's modification time, as tar and rsync do.
            may_be_new = not was_there and (before is not None or is_output)
            is_own = span.holds(found.status) or (may_be_new and span.covers(found.status.st_ctime, found.status))
            is_touched |= is_own
            if is_own and not found.is_folder:
                replaced += [found.path] * was_there
                added += not was_there
            if is_own or span.is_late(found.status):
                yield self._product(name, found, is_own)
        lost = (path for path, item in (before or {}).items() if item.digest != FOLDER)
        for product in self._removed(place, Path(tree.top), lost):
            if product.is_own:
                replaced.append(product.name[len(place) + 1 :])
                yield product
        if is_touched or replaced:
            self.written[binding.name] = Written(added=added, replaced=tuple(replaced))

    def _removed(self, place: str, top: Path, paths: Iterable[str]) -> Iterator[Product]:
        for path in paths:
            if not os.path.lexists(top / path):  # a fingerprint also has what lies behind a link
                status = next(folder for folder in (top / path).parents if folder.exists()).stat()
                yield Product(f"{place}/{path}", None, self._span.holds(status), self._span.is_late(status))

    def _mounted_in(self, names: Iterable[str]) -> set[str]:
        return points_below(names, self._bundle.manifest, self._run.record.bindings)

    def _tree(self, binding: Binding) -> Tree:
        own = inputs.tree_of(binding).top[len(binding.source) :]
        hidden = () if kind_of(binding).is_to_come else self._mounted_in(point + own for point in binding.mount_points)
        files = [path for path in hidden if os.path.isfile(f"{binding.source}{own}/{path}")]
        return inputs.tree_of(binding, [*self._run.record.inputs[binding.name].left_out, *files])

    def _held_before(self, binding: Binding) -> dict[str, Item] | None:
        found, store = self._run.record.inputs[binding.name].fingerprint, self._bundle.store
        return {item.path: item for item in inputs.listed(found, store)} if found and store.has(found.listing) else None
