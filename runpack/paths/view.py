"""The files that a run's program will see, looked up from the host before the run."""

from __future__ import annotations

import fnmatch
import functools
import glob
import os
import posixpath
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.bundle.blob import Blob
from runpack.bundle.bundle import Bundle
from runpack.bundle.code import CodeRoot
from runpack.paths.discover import fixed_part
from runpack.runs.record import Binding

_MAX_READ = 1_000_000


@dataclass
class HostView:
    bundle: Bundle
    bindings: Sequence[Binding]
    globs: dict[str, tuple[str, ...]] = field(default_factory=dict)  # may be filled ahead, to repeat a run
    _contents: dict[str, bytes | None] = field(default_factory=dict)

    def glob(self, pattern: str) -> list[str]:
        if pattern not in self.globs:
            full = self._absolute(pattern)
            slash = "/" * pattern.endswith("/")
            found = sorted(self._matches(full, only_folders=bool(slash)))
            if not found:
                raise RunpackError(
                    f"nothing matches {full}",
                    "glob() sees the frozen code and the run's paths as they are before it starts.",
                )
            workdir = self.bundle.recipe.workdir
            self.globs[pattern] = tuple(
                (p if pattern[0] == "/" else posixpath.relpath(p, workdir)) + slash for p in found
            )
        return list(self.globs[pattern])

    def read(self, path: str) -> bytes | None:
        """A small file's content, or None."""
        if path not in self._contents:
            self._contents[path] = None if "\0" in path else self._read(self._absolute(path))
        return self._contents[path]

    def is_frozen(self, path: str) -> bool:
        """Whether the program gets the bundle's copy of this file."""
        holder, rest = self._holder(self._absolute(path))
        if isinstance(holder, CodeRoot):
            return rest in self._members[holder.name] and self._members[holder.name][rest].isreg()
        return isinstance(holder, Blob) and not rest and any(holder == file.blob for file in self.bundle.manifest.files)

    def is_missing_from_code(self, path: str) -> bool:
        """True only if the frozen code would hold `path` and surely does not."""
        holder, rest = self._holder(self._absolute(path))
        if not isinstance(holder, CodeRoot) or not rest:
            return False
        members = self._members[holder.name]
        through_link = any(member.issym() and is_within(rest, name) for name, member in members.items())
        return not through_link and not any(is_within(name, rest) for name in members)

    def members(self, root: CodeRoot) -> Mapping[str, tarfile.TarInfo]:
        return self._members[root.name]

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.bundle.recipe.workdir, path))

    def _holder(self, path: str) -> tuple[Binding | CodeRoot | Blob | None, str]:
        """The innermost mount that holds `path`, and the rest of the path below it."""
        manifest = self.bundle.manifest
        holders: list[tuple[str, Binding | CodeRoot | Blob]] = [
            *((point, root) for root in manifest.code for point in root.mount_points),
            *((point, layer.blob) for layer in manifest.image.layers for point in layer.mount_points),
            *((point, file.blob) for file in manifest.files for point in file.mount_points),
            *((point, binding) for binding in self.bindings for point in binding.mount_points),
        ]
        around = [(point, holder) for point, holder in holders if is_within(path, point)]
        point, holder = max(around, key=lambda pair: len(pair[0]), default=("", None))
        return holder, path[len(point) + 1 :]

    def _matches(self, pattern: str, only_folders: bool) -> Iterator[str]:
        start = fixed_part(pattern)
        holder, rest = self._holder(start)
        point = start.removesuffix(rest).rstrip("/")
        below = pattern[len(point) + 1 :]
        if isinstance(holder, Binding):
            found = glob.glob(below, root_dir=holder.source, recursive=True) if below else [""]
            found = [name for name in found if not only_folders or os.path.isdir(f"{holder.source}/{name}")]
            yield from (posixpath.join(point, name).rstrip("/") for name in found)
        elif isinstance(holder, CodeRoot):
            members = self._members[holder.name]
            if link := next((n for n, m in members.items() if m.issym() and is_within(rest, n)), None):
                target = posixpath.normpath(posixpath.join(point, posixpath.dirname(link), members[link].linkname))
                if not is_within(f"{point}/{link}", target) and self._holder(target)[0] is not holder:
                    found = list(self._matches(target + below[len(link) :], only_folders))
                    yield from (f"{point}/{link}{name[len(target) :]}" for name in found)
            folders = {name[:index] for name in members for index, char in enumerate(name) if char == "/"}
            names = folders | {name for name, member in members.items() if member.isdir() or not only_folders}
            parts = below.split("/")
            yield from (f"{point}/{name}" for name in names if _fits(name.split("/"), parts))

    def _read(self, path: str) -> bytes | None:
        holder, rest = self._holder(path)
        if isinstance(holder, Binding):
            file = os.path.join(holder.source, rest).rstrip("/")
            if os.path.isfile(file) and os.access(file, os.R_OK):
                return Path(file).read_bytes() if os.path.getsize(file) <= _MAX_READ else None
        elif isinstance(holder, Blob) and not rest:
            return self.bundle.read(holder.member)
        elif isinstance(holder, CodeRoot) and (member := self._members[holder.name].get(rest)):
            with self.bundle.open_code(holder) as tar:
                content = tar.extractfile(member) if member.isreg() and member.size <= _MAX_READ else None
                return content.read() if content else None
        return None

    @functools.cached_property
    def _members(self) -> dict[str, dict[str, tarfile.TarInfo]]:
        roots = self.bundle.manifest.code
        return {root.name: {member.name: member for member in self.bundle.code_headers(root)} for root in roots}


def _fits(name: Sequence[str], pattern: Sequence[str]) -> bool:
    if not name or not pattern:
        return not name and not pattern
    hidden = name[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        return _fits(name, pattern[1:]) or (not hidden and (len(name) == len(pattern) == 1 or _fits(name[1:], pattern)))
    return not hidden and fnmatch.fnmatchcase(name[0], pattern[0]) and _fits(name[1:], pattern[1:])
