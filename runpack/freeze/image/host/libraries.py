"""Adds the host's shared libraries that the image's programs load, found as the dynamic linker finds them."""

from __future__ import annotations

import fnmatch
import os
import re
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path

from runpack.base.files import is_within
from runpack.freeze.image.entries import Generated, HostFile, ImageEntry, Link
from runpack.freeze.image.host import elf, linker_cache
from runpack.freeze.image.host.tree import GPU_DRIVER, ImageTree

SHARED_LIBRARY = re.compile(r"[^/]+\.so(\.[\w.]+)?")

# A job may bind a live folder over the place where a library was, as when it is under /scratch or
# /home. So each library from outside the system has a copy here as well, which costs no space.
_SEARCH_PATH_COPIES = "/.runpack/lib"
_OTHER_COPIES = "/.runpack/cached-lib"

_SYSTEM_FILE = re.compile(r"(/usr)?/(s?bin|lib|lib64)/")
_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
# Opened by name at run time, or needed by the driver that `--nv` brings, so nothing here links them.
_OPENED_AT_RUN_TIME = (
    *(
        "libnss_files.so.*",
        "libnss_dns.so.*",
        "libresolv.so.*",
        "libpthread.so.*",
        "libdl.so.*",
        "librt.so.*",
    ),
    *("libutil.so.*", "libm.so.*", "libgcc_s.so.*", "libstdc++.so.*", "libgomp.so.*", "libatomic.so.*"),
    *("libz.so.*", "libnuma.so*", "libaio.so*", "libsndfile.so.*", "libgdrapi.so*", "libnccl-net*.so*"),
    *("libibverbs.so*", "librdmacm.so*", "libmlx5.so*", "libefa.so*"),
)
_PLUGIN_FOLDERS = {"libibverbs.so.1": "libibverbs", "libcrypto.so.3": "ossl-modules"}
_SECOND_COPY_LIMIT = 32_000_000


class Libraries:
    def __init__(self, tree: ImageTree, python: str, search_path: Sequence[str], frozen: Sequence[str]) -> None:
        """`search_path` is LD_LIBRARY_PATH. What lies in the `frozen` folders is in the image already."""
        self._tree = tree
        self._stats = stats = tree.stats
        self._frozen = frozen
        self._search_path = [folder for folder in search_path if stats.is_folder(folder) and os.access(folder, os.R_OK)]
        self._machine = (own := elf.read(python)) and own.machine
        self._cache: dict[str, list[linker_cache.Cached]] = {}
        if stats.is_file(linker_cache.PATH):
            for cached in linker_cache.parse(Path(linker_cache.PATH).read_bytes()):
                self._cache.setdefault(cached.name, []).append(cached)
        self._elves: dict[str, elf.Elf | None] = {}
        self._pending: deque[tuple[str, tuple[str, ...]]] = deque()
        self._visited: set[str] = set()
        self._searched: set[tuple[str, ...]] = set()
        self._shipped: set[str] = set()
        self._index: dict[str, str] = {}
        libc = self._find("libc.so.6", ())
        self._flags = next((cached.flags for cached in self._cache.get("libc.so.6", ()) if cached.path == libc), 0)

    def add_all(self, extensions: Iterable[str]) -> None:
        """Add what the tree's own files and the code's `extensions` load."""
        binaries = [path for path, entry in self._tree.entries.items() if _may_be_binary(path, entry)]
        self._shipped = {os.path.basename(path) for path in binaries if self._is_frozen(path)}
        self._pending.extend((path, ()) for path in (*binaries, *extensions))
        self._add_search_path()
        known = {*self._cache, *(name for folder in self._search_path for name in self._stats.names(folder))}
        for pattern in _OPENED_AT_RUN_TIME:
            for name in sorted(fnmatch.filter(known, pattern)):
                self._need(name, self._search_path, ())
        while self._pending:
            self._visit(*self._pending.popleft())
        index = (linker_cache.Cached(name, path, self._flags) for name, path in self._index.items())
        self._tree.put(linker_cache.PATH, Generated(linker_cache.render(index)))

    def container_search_path(self) -> list[str]:
        copies = [_SEARCH_PATH_COPIES] if _SEARCH_PATH_COPIES in self._tree.entries else []
        own = (self._stats.resolve(folder) for folder in self._search_path if self._is_frozen(folder))
        return list(dict.fromkeys([*copies, *(folder for folder in own if folder and ":" not in folder)]))

    def has(self, name: str) -> bool:
        return name in self._index or name in self._shipped

    def _add_search_path(self) -> None:
        """Add all libraries on the search path, since nothing shows which of them are opened by name."""
        for folder in self._search_path:
            if not (self._is_frozen(folder) or _is_system_folder(folder)):
                for name in filter(SHARED_LIBRARY.fullmatch, self._stats.names(folder)):
                    self._need(name, self._search_path, ())

    def _visit(self, path: str, inherited: tuple[str, ...]) -> None:
        binary = self._elf(path)
        if path in self._visited or not binary:
            return
        self._visited.add(path)
        if binary.interpreter:
            self._tree.add(binary.interpreter)
        rpath = (*_expand(binary.rpath, path), *inherited)
        before, after = () if binary.runpath else rpath, _expand(binary.runpath, path)
        for name in binary.needed:
            self._need(name, (*before, *self._search_path, *after), rpath)
            if _SYSTEM_FILE.match(path):  # the shell has to start before LD_LIBRARY_PATH is set
                self._need(name, (*before, *after), rpath)

    def _need(self, name: str, folders: Sequence[str], inherited: tuple[str, ...]) -> None:
        if (name, *folders) in self._searched:
            return
        self._searched.add((name, *folders))
        path = self._find(name, folders)
        if not path or self._is_driver(path):
            return
        if not self._is_frozen(path):
            if name in self._shipped and self._stats.followed(path).size > _SECOND_COPY_LIMIT:
                return  # such as cuDNN, which torch loads from its own wheel before anything asks for it
            self._take(os.path.basename(name), path)
        elif os.path.dirname(path) in self._search_path:  # a module's Python finds its libpython so
            self._index.setdefault(name, os.path.join(os.path.realpath(os.path.dirname(path)), name))
        if path not in self._visited:
            self._pending.append((path, inherited))

    def _take(self, name: str, path: str) -> None:
        place = self._tree.add(path) or path
        folder = os.path.dirname(path)
        if _is_system_folder(folder):
            self._index[name] = path
        elif folder not in self._search_path and any(is_within(place, top) for top in self._tree.mounts):
            self._index.setdefault(name, path)
        else:
            copy = f"{_SEARCH_PATH_COPIES if folder in self._search_path else _OTHER_COPIES}/{name}"
            if copy not in self._tree.entries:
                self._put_copy(copy, self._tree.entries[place])
            self._index.setdefault(name, copy)
        if name in _PLUGIN_FOLDERS and path not in self._visited:
            plugins = f"{folder}/{_PLUGIN_FOLDERS[name]}"
            paths = [f"{plugins}/{plugin}" for plugin in self._stats.names(plugins)]
            # Older releases keep the verbs providers beside the library.
            paths += [f"{folder}/{other}" for other in fnmatch.filter(self._stats.names(folder), "*-rdmav*.so")]
            self._pending.extend((plugin, ()) for plugin in paths if self._tree.add(plugin))

    def _put_copy(self, path: str, entry: ImageEntry) -> None:
        """Add a library. All of its names stay one file, or a process that used two would load it twice."""
        assert isinstance(entry, HostFile)
        first = f"{os.path.dirname(path)}/{os.path.basename(entry.source)}"
        if self._tree.entries.get(first, entry) == entry:
            self._tree.put(path, Link(os.path.basename(first)))
            path = first
        self._tree.put(path, entry)

    def _find(self, name: str, folders: Sequence[str]) -> str | None:
        if "/" in name:
            return name if os.path.isabs(name) and self._elf(name) else None
        candidates = [f"{folder}/{name}" for folder in folders]
        candidates += [cached.path for cached in self._cache.get(name, ())]
        candidates += [f"{folder}/{name}" for folder in _SYSTEM_FOLDERS]
        return next((path for path in candidates if self._elf(path)), None)

    def _elf(self, path: str) -> elf.Elf | None:
        if path not in self._elves:
            binary = elf.read(path) if self._stats.is_file(path) else None
            self._elves[path] = binary if binary and binary.machine == self._machine else None
        return self._elves[path]

    def _is_driver(self, path: str) -> bool:
        """Whether it is the GPU driver's, or one of the CUDA toolkit's stubs, which would hide the real library."""
        names = (os.path.basename(path), os.path.basename(self._stats.resolve(path) or path))
        return any(map(GPU_DRIVER.fullmatch, names)) or os.path.dirname(path).endswith("/stubs")

    def _is_frozen(self, path: str) -> bool:
        """Whether it is frozen already. The innermost folder decides, as a base Python may lie in the code."""
        for name in (os.path.normpath(path), self._stats.resolve(path) or path):
            holders = [top for top in (*self._frozen, *self._tree.mounts) if is_within(name, top)]
            if holders and max(holders, key=len) in self._frozen:
                return True
        return False


def _may_be_binary(path: str, entry: ImageEntry) -> bool:
    if not isinstance(entry, HostFile) or path.endswith((".py", ".h")):
        return False
    return bool(entry.stamp.mode & 0o111 or SHARED_LIBRARY.fullmatch(os.path.basename(path)))


def _is_system_folder(folder: str) -> bool:
    return re.fullmatch(r"(/usr)?/lib(64|/\w+-linux-\w+)?/?", folder) is not None


def _expand(folders: Iterable[str], binary: str) -> list[str]:
    origin = os.path.dirname(binary)
    expanded = (folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for folder in folders)
    return [folder.rstrip("/") for folder in expanded if os.path.isabs(folder)]
