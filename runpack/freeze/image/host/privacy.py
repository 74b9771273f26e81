"""Keeps what its owner added to an environment, and would not publish, out of the layers.

What an installer put there always stays: packages ship test keys, and some arrive with mode 600.
"""

from __future__ import annotations

import csv
import functools
import json
import operator
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runpack.base.files import is_within
from runpack.base.regex import Regex
from runpack.bundle.store import Store
from runpack.credentials import in_text
from runpack.credentials.names import without_credentials
from runpack.credentials.scanner import Scanner
from runpack.freeze.code.privacy import CREDENTIALS, OWNER_ONLY
from runpack.freeze.code.scopes import parents_of
from runpack.freeze.image.entries import Generated, HostFile, is_program
from runpack.freeze.image.host.layers import Part
from runpack.freeze.image.host.settings import without_secrets
from runpack.freeze.image.host.tree import ImageTree
from runpack.freeze.image.stat_cache import unreadable
from runpack.freeze.image.variables import telling_values
from runpack.paths import filetypes

# Paths from the top of a prefix.
_SETTINGS = Regex(
    r"pip\.conf|pyvenv\.cfg|\.?(conda|mamba)rc|uv\.toml|bin/[^/]*[aA]ctivate[^/]*|conda-meta/(state|history)"
    r"|condarc\.d/.*|etc/(conda/(?!test-files/).*|pip\.conf|uv/.*)"
)
_PACKAGES = Regex(r"(lib(32|64)?|include|conda-meta)/")
_STARTUP_FILE = Regex(r".*/(site|dist)-packages/[^/]+\.pth|.*/(site|user)customize\.py")
_RECORDED_URLS = Regex(r".*(\.dist-info/direct_url\.json|/conda-meta/[^/]+\.json|/\.git/config)")
_LISTING = Regex(r".*(\.dist-info/RECORD|\.egg-info/installed-files\.txt|/conda-meta/[^/]+\.json)")


@dataclass
class Removed:
    files: dict[str, str] = field(default_factory=dict)  # path -> why
    variables: dict[str, str] = field(default_factory=dict)  # name -> the file that set it
    rewritten: list[str] = field(default_factory=list)  # settings that lost a value
    to_scan: list[str] = field(default_factory=list)  # packed files in which people leave credentials
    permissions: int = 0o444  # the read bits that all packed host files have


def remove_private(
    tree: ImageTree, whole: Sequence[str], software: Mapping[str, Collection[str]], secrets: Mapping[str, str]
) -> Removed:
    """Take private files out of the image.

    `whole` are the environment's folders, and `software` the others, each with its files that hold a credential.
    `secrets` are the variables that are not set.
    """
    removed = Removed()
    files = {path: entry for path, entry in tree.entries.items() if isinstance(entry, HostFile)}
    installed, rewritten = _Installed(files), {}
    is_closed = {top: _is_owner_only_by_norm(files, top) for top in whole}
    tops = sorted([*whole, *software], reverse=True)  # the inner ones first
    for path, file in files.items():
        top = next((top for top in tops if path.startswith(f"{top}/")), "")
        inside = path[len(top) + 1 :] if top in tree.mounts else None  # otherwise it is in no prefix
        reason = None
        if _STARTUP_FILE.fullmatch(path) or (inside and _SETTINGS.fullmatch(inside)):
            rewritten[path] = _cleaned(path, file, secrets, removed)
        elif _RECORDED_URLS.fullmatch(path):
            rewritten[path] = _rewritten(file, without_credentials(_text(file)))
        elif path in software.get(top, ()) and not installed.has(path):
            reason = CREDENTIALS
        elif inside and not _PACKAGES.match(inside):
            stands_out = top in whole and not is_closed[top] and _is_closed(tree, path, top)
            reason = _why_private(path, file, installed, secrets, stands_out)
            if not reason and "/" not in inside and top in whole:
                removed.to_scan.append(path)
        elif top:
            reason = _why_private_among_packages(path, file, installed)
        if reason:
            removed.files[path] = reason
            tree.entries[path] = Generated(b"")  # the owner's run mounts the real one here
    removed.permissions = _permissions(tree)
    tree.entries.update(rewritten)
    return removed


def files_with_credentials(tree: ImageTree, top: str, scanner: Scanner, store: Store) -> list[str]:
    """The text files of a prefix that hold a token, and its scripts that set a password."""
    files = {path: entry for path, entry in tree.entries.items() if path.startswith(f"{top}/")}
    key = json.dumps([scanner.cache_key, Part(top, (top,), files).digests()])
    if (found := store.recall("credentials", key)) is None:
        found = []
        for path, entry in files.items():
            text = _small_text(entry) if isinstance(entry, HostFile) else b""
            is_script = text.startswith(b"#!") and (os.path.dirname(path) == top or "bin/" in path)
            if scanner.search(path, [text]) or (
                is_script and in_text.gives_password(text, is_python=b"python" in text.partition(b"\n")[0])
            ):
                found.append(path)
        store.remember("credentials", key, found)
    return list(found)


def may_hold_logins(path: str, file: HostFile) -> bool:
    """Whether a file of the system is a known place for them, has a token, or is a setting that gives a password."""
    text = _small_text(file)
    gives_password = path.startswith("/etc/") and in_text.gives_password(text)
    return gives_password or filetypes.is_credential_file(Path(path)) or bool(Scanner({}).search(path, [text]))


def without_logins(path: str, file: HostFile) -> Generated | None:
    """Such a file less its logins, or None. Most are examples in files that programs need, such as openssl.cnf."""
    scanner, text = Scanner({}), _small_text(file)
    lines = text.split(b"\n")
    for finding in scanner.search(path, [text]):
        lines[finding.line - 1] = os.fsencode(without_credentials(os.fsdecode(lines[finding.line - 1])))
    text = b"\n".join(b"" if path.startswith("/etc/") and in_text.gives_password(line) else line for line in lines)
    is_clean = not (filetypes.is_credential_file(Path(path)) or scanner.search(path, [text]))
    return Generated(text, is_program(file)) if is_clean else None


def _small_text(file: HostFile) -> bytes:
    """Its content, if it is text that a person could have edited."""
    if file.stamp.size > filetypes.SMALL_CONFIG_BYTES or file.source.endswith(".pyc"):
        return b""
    try:
        with open(file.source, "rb") as stream:
            return b"" if b"\0" in (start := stream.read(1024)) else start + stream.read()
    except OSError as error:
        raise unreadable(file.source, error) from None


def _is_owner_only_by_norm(files: Mapping[str, HostFile], top: str) -> bool:
    closed = [filetypes.is_owner_only(file.stamp.mode) for path, file in files.items() if path.startswith(f"{top}/")]
    return 2 * sum(closed) > len(closed)


def _why_private(
    path: str, file: HostFile, installed: _Installed, secrets: Mapping[str, str], stands_out: bool
) -> str | None:
    source = Path(file.source)
    if installed.has(path):
        return None
    if filetypes.is_small(source) and secrets and any(value in _text(file) for value in telling_values(secrets)):
        return CREDENTIALS
    is_code = bool(file.stamp.mode & 0o111) or filetypes.is_module(source.name)
    if is_code and not filetypes.is_credential_name(os.path.basename(path)):
        is_guarded = filetypes.is_owner_only(file.stamp.mode) or source.suffix == ".sh"
        return CREDENTIALS if is_guarded and filetypes.holds_credentials(source) else None
    is_settings = filetypes.is_settings(source.name) or filetypes.is_source(source.name)
    if filetypes.has_credential_name(Path(path)) or (is_settings and filetypes.holds_credentials(source)):
        return CREDENTIALS
    return OWNER_ONLY if stands_out else None


def _why_private_among_packages(path: str, file: HostFile, installed: _Installed) -> str | None:
    """Why a file among the packages is private. It takes clear signs, as not every installer lists its files."""
    folder, _, name = path.rpartition("/")
    is_closed = filetypes.is_owner_only(file.stamp.mode)
    if filetypes.is_module(name):
        is_added = folder.endswith("-packages") and not installed.has(path)
        return CREDENTIALS if is_added and filetypes.sets_secret_constant(Path(file.source)) else None
    is_named = filetypes.has_credential_name(Path(path))
    if not (is_named or (is_closed and filetypes.is_settings(name))) or installed.has(path):
        return None
    is_added = folder.endswith("-packages") or installed.has_files_in(folder)
    if is_named and (is_added or name.startswith(".")):
        return CREDENTIALS
    return (
        CREDENTIALS if (is_added or is_named) and is_closed and filetypes.holds_credentials(Path(file.source)) else None
    )


def _cleaned(path: str, file: HostFile, secrets: Mapping[str, str], removed: Removed) -> HostFile | Generated:
    text, names = without_secrets(path, _text(file), secrets)
    entry = _rewritten(file, text)
    removed.variables |= dict.fromkeys(names, path)
    if entry is not file and not names and "activate" not in path.lower():
        removed.rewritten.append(path)
    if entry is file or Scanner({}).search(path, [os.fsencode(text)]):
        removed.to_scan.append(path)
    return entry


def _rewritten(file: HostFile, text: str) -> HostFile | Generated:
    return file if text == _text(file) else Generated(os.fsencode(text), bool(file.stamp.mode & 0o111))


def _is_closed(tree: ImageTree, path: str, top: str) -> bool:
    folders = (str(folder) for folder in Path(path).parents if is_within(folder, top) and str(folder) != top)
    modes = (tree.stats.followed(folder).mode for folder in folders)
    return filetypes.is_owner_only(tree.stats.followed(path).mode) or any(map(filetypes.is_closed_folder, modes))


def _permissions(tree: ImageTree) -> int:
    modes = {path: entry.stamp.mode for path, entry in tree.entries.items() if isinstance(entry, HostFile)}
    bits = functools.reduce(operator.and_, modes.values(), 0o444)
    for folder in parents_of(modes):
        if any(is_within(folder, top) for top in tree.mounts) and tree.stats.is_folder(folder):
            bits &= (tree.stats.followed(folder).mode & 0o111) << 2
    return bits | 0o400


class _Installed:
    """The files that pip, uv or conda list as their own."""

    def __init__(self, files: Mapping[str, HostFile]) -> None:
        self._files = files

    def has(self, path: str) -> bool:
        return path in self._paths

    def has_files_in(self, folder: str) -> bool:
        return folder in self._folders

    @functools.cached_property
    def _folders(self) -> set[str]:
        return set(map(os.path.dirname, self._paths))

    @functools.cached_property
    def _paths(self) -> set[str]:
        listings = filter(_LISTING.fullmatch, self._files)
        return {os.path.normpath(path) for listing in listings for path in _listed(listing, self._files[listing])}


def _listed(listing: str, file: HostFile) -> Iterator[str]:
    folder, lines = os.path.dirname(listing), _text(file).splitlines()
    try:
        if listing.endswith(".json"):
            yield from (f"{folder}/../{name}" for name in json.loads("".join(lines))["files"])
        elif listing.endswith("RECORD"):
            yield from (os.path.join(folder, "..", row[0]) for row in csv.reader(lines) if row)
        else:
            yield from (os.path.join(folder, line) for line in lines)
    except (ValueError, KeyError, TypeError, csv.Error):
        return


def _text(file: HostFile) -> str:
    try:
        return os.fsdecode(Path(file.source).read_bytes())
    except OSError as error:
        raise unreadable(file.source, error) from None
