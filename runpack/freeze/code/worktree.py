"""Walking a code root, and deciding for each path: frozen, used in place, or left out."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from runpack.base.errors import RunpackError
from runpack.base.git import is_repository
from runpack.base.report import human_size
from runpack.base.walk import MAX_DEPTH
from runpack.freeze.code.packing import ChangedError, unreadable
from runpack.freeze.code.privacy import CREDENTIALS, OWNER_ONLY, Candidate
from runpack.freeze.code.scopes import Scope, Scopes, parents_of
from runpack.freeze.code.selection import CodeSelection, LeftOut
from runpack.paths import filetypes
from runpack.recipe.patterns import Patterns

CROWD = 100  # more ignored files than this in one folder are data, and are mounted as that folder if they can be
MOST_MOUNTS = 500  # for one folder; each slows the start of a container

_OUTPUT, _ENVIRONMENT, _BUNDLE, _RUN = "output or cache", "another environment", "an earlier bundle", "a run folder"
ROUTINE_REASONS = (_OUTPUT, _ENVIRONMENT, _BUNDLE, _RUN)  # nobody expects these to be frozen


class Rules(NamedTuple):
    include: Patterns
    included_names: Collection[str]  # the last part of each pattern
    exclude: Patterns
    named: Collection[str]
    never: Collection[str]
    roots: Collection[str]


@dataclass(frozen=True)
class _FolderContext:
    """What the folders above say about the paths in one."""

    scope: Scope
    in_output: bool = False
    in_data: bool = False  # ignored, and entered only for the sake of a few paths
    in_extra: bool = False  # ignored, and frozen whole as Python code
    in_closed: bool = False  # below a folder that only its owner may enter


class _Fate(NamedTuple):
    reason: str = ""  # why it is left out, if the user should hear that
    in_place: bool = False
    is_private: bool = False


_FROZEN, _IN_PLACE = _Fate(), _Fate(in_place=True)


class Walk:
    def __init__(self, root: Path, rules: Rules, scopes: Scopes) -> None:
        self._root, self._rules, self._scopes = str(root), rules, scopes
        self._above_named = parents_of(rules.named)
        self._above_mounted = parents_of([*rules.never, *rules.roots])

    def select(self) -> CodeSelection:
        with self._scopes.of_root(Path(self._root)) as scope:
            result = self._contents(self._root, _FolderContext(scope))
        _refuse_a_crowd(self._root, result)
        return result

    def _contents(self, folder: str, above: _FolderContext) -> CodeSelection:
        if folder.count("/") >= MAX_DEPTH:
            raise RunpackError(f"{folder} lies too deep to freeze", "Remove it, or exclude it in the recipe.")
        result, entries = CodeSelection(), []
        for entry in _list(folder):
            if self._is_skipped(entry):
                result.skipped.append(entry.path)
            elif not filetypes.is_never_code(entry.name):
                entries.append(entry)
        asked = () if above.in_extra else (entry.path for entry in entries)
        ignored = above.scope.ignored_among(asked)
        if len(ignored) > CROWD and not filetypes.is_package(folder):
            above = replace(above, in_data=above.in_data or sum(map(_is_data, ignored)) > CROWD)
        for entry in entries:
            is_ignored = entry.path in ignored
            if entry.is_dir(follow_symlinks=False):
                self._folder(entry, is_ignored, above, result)
            else:
                self._file(entry, is_ignored, above, result)
        if result.file_count:
            result.permissions &= (_status(folder).st_mode & 0o111) << 2
        return result

    def _is_skipped(self, entry: os.DirEntry[str]) -> bool:
        is_folder = entry.is_dir(follow_symlinks=False)
        return entry.path in self._rules.never or self._rules.exclude.match(self._relative(entry), is_folder=is_folder)

    def _folder(self, entry: os.DirEntry[str], is_ignored: bool, above: _FolderContext, result: CodeSelection) -> None:
        path, scope = entry.path, above.scope
        is_tracked = scope.tracks(path)
        if reason := _never_packed(entry):
            return result.leave_out(path, reason)
        if filetypes.is_credential_folder(entry.name) and not is_tracked:
            return result.keep_private(path, CREDENTIALS)
        is_output = above.in_output or (
            filetypes.is_output_folder(entry.name) and not filetypes.is_package(path) and not scope.has_source_in(path)
        )
        is_included = self._rules.include.match(self._relative(entry), is_folder=True)
        is_root = path in self._rules.roots
        if is_root and (is_ignored or is_output or above.in_extra):
            result.has_code = True
            return None  # it becomes a root of its own, with its own ignore rules
        is_code = is_ignored and not is_output and filetypes.holds_modules(path)
        is_extra = is_code and filetypes.is_python_project(path)
        is_settings = is_ignored and not (is_output or above.in_data or path in self._rules.named)
        is_settings = is_settings and filetypes.holds_only_yaml(path)
        is_closed = not is_root and (above.in_closed or filetypes.is_closed_folder(_status(path).st_mode))
        is_needed = is_tracked or is_included or is_code or self._leads_somewhere(entry)
        if not (is_needed or is_output or is_root or above.in_extra):
            if is_ignored and filetypes.is_named_for_credentials(entry.name):
                return result.keep_private(path, CREDENTIALS)
            if is_closed and not scope.is_owner_only and not is_repository(path):
                return result.keep_private(path, OWNER_ONLY)
        if not (is_needed or is_settings):
            if is_output:
                return result.leave_out(path, _OUTPUT)
            if is_ignored:
                return result.in_place.append(path)

        if is_repository(path) and (is_tracked or is_extra or not (is_ignored or is_output)):
            with self._scopes.of_folder(Path(path)) as nested:
                inner = self._contents(path, _FolderContext(nested))
            inner.has_content = inner.has_code = True
            scope.note_frozen(path, is_ignored=is_ignored or above.in_extra)
        else:
            is_data = is_ignored and not (is_extra or is_settings)
            within = _FolderContext(scope, is_output, is_data, above.in_extra or is_extra, is_closed)
            inner = self._contents(path, within)
            if is_extra or is_tracked:
                scope.note_frozen(path, is_ignored=is_extra)
        if is_extra:
            inner.extras = [path]
        if is_root:
            inner.merged_roots.append(path)
            inner.has_content = inner.has_code = True
        return self._close(path, inner, is_ignored, is_output, result)

    def _leads_somewhere(self, folder: os.DirEntry[str]) -> bool:
        return (
            folder.path in self._above_named
            or folder.path in self._above_mounted
            or (self._rules.include.may_match_below(self._relative(folder)) and os.access(folder, os.R_OK))
        )

    def _close(self, path: str, inner: CodeSelection, is_ignored: bool, is_output: bool, result: CodeSelection) -> None:
        """Add a folder's contents to its parent's, as one path where they all went the same way."""
        if is_output:
            others = [item for item in inner.left_out if item.reason != _OUTPUT]
            if len(others) < len(inner.left_out) or not inner.frozen:
                inner.left_out = [LeftOut(Path(path), _OUTPUT), *others]
        elif inner.in_place and self._is_used_whole(path, inner):
            inner.in_place, inner.private = [path], [path] if inner.private else []
            inner.pinned = _files_to_pin(inner)
        _refuse_a_crowd(path, inner)
        if inner.frozen or not (is_ignored or is_output or inner.in_place):
            result.frozen.append(path)
        result.absorb(inner)

    def _is_used_whole(self, folder: str, inner: CodeSelection) -> bool:
        """Whether to mount the live folder, with its few frozen files on top, rather than each path in it."""
        if inner.has_code:
            is_crowded = folder not in self._rules.roots and len(_in_place_within(folder, inner)) > MOST_MOUNTS
        elif not (is_crowded := len(inner.in_place) > CROWD):
            return not (inner.has_content or inner.private or folder in self._above_mounted)
        return is_crowded and len(_files_to_pin(inner)) <= MOST_MOUNTS

    def _file(self, entry: os.DirEntry[str], is_ignored: bool, above: _FolderContext, result: CodeSelection) -> None:
        path, is_link = entry.path, entry.is_symlink()
        if not (is_link or entry.is_file()):
            return result.leave_out(path, "not a regular file")
        status = _status(path)
        size = 0 if is_link else status.st_size
        if filetypes.is_bundle(path, size):
            return result.leave_out(path, _BUNDLE)
        is_owner_only = not is_link and (above.in_closed or filetypes.is_owner_only(status.st_mode))
        fate = _FROZEN if above.scope.tracks(path) else self._fate_of_untracked(entry, size, is_ignored, above)
        if fate == _FROZEN:
            fate = self._fate_if_private(entry, is_ignored, is_owner_only, above)
        elif fate.in_place and is_owner_only and not above.scope.is_owner_only:
            fate = _Fate(OWNER_ONLY, is_private=True)
        elif fate.in_place and not above.in_data and filetypes.looks_like_credentials(Path(path)):
            fate = _Fate(CREDENTIALS, is_private=True)
        if fate.is_private:
            return result.keep_private(path, fate.reason)
        if fate.reason:
            result.leave_out(path, fate.reason)
        if fate.in_place:
            result.in_place.append(path)
        if fate != _FROZEN:
            return None

        above.scope.note_frozen(path, is_ignored=is_ignored, is_covered=above.in_extra)
        result.frozen.append(path)
        result.file_count += 1
        result.size += size
        result.permissions &= status.st_mode
        result.has_content |= not filetypes.is_placeholder(entry.name)
        result.has_code |= filetypes.is_module(entry.name) or (
            path in self._rules.named and filetypes.is_script(Path(path))
        )
        if is_link:
            result.links.append(path)
        if is_ignored:
            result.extras.append(path)
        return None

    def _fate_of_untracked(self, entry: os.DirEntry[str], size: int, is_ignored: bool, above: _FolderContext) -> _Fate:
        file, is_named = Path(entry), entry.path in self._rules.named
        if filetypes.is_credential_file(file):
            return _Fate(CREDENTIALS, is_private=True)
        if self._rules.include.match(self._relative(entry)):
            return _FROZEN
        if is_named and (filetypes.is_script(file) or filetypes.is_small_config(file)):
            return _FROZEN
        is_output = above.in_output or filetypes.is_output_file(entry.name, ignored=is_ignored)
        if entry.is_symlink():  # which cannot be mounted
            if filetypes.is_environment(entry.path) and os.path.realpath(file) not in self._rules.never:
                return _Fate(_ENVIRONMENT)
            is_output |= filetypes.is_output_folder(entry.name) and os.path.isdir(file)
            return _Fate(_OUTPUT) if is_output and not is_named else _FROZEN
        if is_output:
            return _IN_PLACE if is_named else _Fate(_OUTPUT)
        if filetypes.is_module(entry.name):
            return _FROZEN
        if is_ignored and (above.in_data or not filetypes.is_small_config(file)):
            return _IN_PLACE
        if size > filetypes.LARGE_FILE_BYTES:
            return _Fate(f"untracked and large ({human_size(size)})", in_place=True)
        return _FROZEN

    def _fate_if_private(
        self, entry: os.DirEntry[str], is_ignored: bool, is_owner_only: bool, above: _FolderContext
    ) -> _Fate:
        scope = above.scope
        if (
            not is_owner_only
            and filetypes.is_source(entry.name)
            and scope.tracks(entry.path)
            and not scope.hides(entry.path)
        ):
            return _FROZEN  # most files, so they are spared the rest
        if entry.name in self._rules.included_names and self._rules.include.match(self._relative(entry)):
            return _FROZEN
        if entry.is_symlink() and (scope.tracks(entry.path) or not filetypes.has_credential_name(Path(entry))):
            return _FROZEN  # it holds only a path
        is_named = entry.path in self._rules.named
        reason = Candidate(Path(entry), scope, is_owner_only, is_ignored, is_named, above.in_extra).why_private()
        return _Fate(reason, is_private=True) if reason else _FROZEN

    def _relative(self, entry: os.DirEntry[str]) -> str:
        return entry.path[len(self._root) + 1 :]


def _never_packed(folder: os.DirEntry[str]) -> str | None:
    if filetypes.is_environment(folder.path):
        return _ENVIRONMENT
    return _RUN if filetypes.is_run_folder(folder.path) else None


def _files_to_pin(inner: CodeSelection) -> list[str]:
    files = (path for path in inner.frozen if not filetypes.is_placeholder(posixpath.basename(path)))
    return [path for path in files if stat.S_ISREG(_status(path).st_mode)]


def _in_place_within(folder: str, inner: CodeSelection) -> list[str]:
    return [path for path in inner.in_place if posixpath.dirname(path) == folder]


def _refuse_a_crowd(folder: str, inner: CodeSelection) -> None:
    if len(crowd := _in_place_within(folder, inner)) > MOST_MOUNTS:
        raise RunpackError(
            f"{folder} holds {len(crowd):,} paths that are not frozen, such as {posixpath.basename(crowd[0])}, "
            "among those that are. They are too many to mount one by one",
            "Move them to a folder of their own. Or give a pattern for them in the recipe: `code: {exclude: [...]}` "
            "if the run does not read them, `code: {include: [...]}` to freeze them.",
        )


def _is_data(path: str) -> bool:
    name = posixpath.basename(path)
    return not (filetypes.is_module(name) or filetypes.is_output_file(name, ignored=True))


def _list(folder: str) -> Iterable[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            return sorted(listing, key=lambda entry: os.fsencode(entry.name))
    except PermissionError:
        raise unreadable(folder) from None
    except (FileNotFoundError, NotADirectoryError):
        raise ChangedError(folder) from None


def _status(path: str) -> os.stat_result:
    try:
        return os.lstat(path)
    except PermissionError:
        raise unreadable(path) from None
    except FileNotFoundError:
        raise ChangedError(path) from None
