"""Adds the shared libraries that the image's programs load, found as the dynamic linker finds them."""

from __future__ import annotations

import fnmatch
import os
from collections import deque
from collections.abc import Iterable, Sequence

from runpack.base.files import is_within
from runpack.freeze.image.entries import Generated, HostFile, ImageEntry
from runpack.freeze.image.host import distribution, elf, gpu_driver, linker_cache
from runpack.freeze.image.host.facts import WholeSystem
from runpack.freeze.image.host.linker_cache import Cached
from runpack.freeze.image.host.software import Software
from runpack.freeze.image.host.tree import ImageTree

_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
# For a minimal base: opened by name at run time, or needed by the driver that `--nv` brings.
_OPENED_AT_RUN_TIME = """
    libnss_files.so.* libnss_dns.so.* libresolv.so.* libpthread.so.* libdl.so.* librt.so.* libutil.so.* libm.so.*
    libgcc_s.so.* libstdc++.so.* libgomp.so.* libatomic.so.* libz.so.* libnuma.so* libaio.so* libsndfile.so.*
    libgdrapi.so* libnccl-net*.so* libibverbs.so* librdmacm.so* libmlx5.so* libefa.so*
""".split()
_PLUGIN_FOLDERS = {"libibverbs.so.1": "libibverbs", "libcrypto.so.3": "ossl-modules"}
_SECOND_COPY_LIMIT = 32_000_000


class Libraries:
    def __init__(
        self, tree: ImageTree, python: str, search_path: Sequence[str], software: Software, system: WholeSystem | None
    ) -> None:
        """`search_path` is LD_LIBRARY_PATH. `system` is None over a minimal base, which gets only what is linked."""
        self._tree = tree
        self._stats = tree.stats
        self._software = software
        self._system = system
        self._search_path = search_path
        self._machine = (own := elf.read(python)) and own.machine
        self._of_the_host = linker_cache.of_this_machine(tree.stats)
        self._cache: dict[str, list[Cached]] = {}
        for cached in self._of_the_host:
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
        """Add what the tree's own files and the code's `extensions` load, and the linker's index of it."""
        self._shipped = {os.path.basename(path) for path in self._binaries() if self._software.holds(path)}
        if self._system:
            for folder in dict.fromkeys(os.path.dirname(cached.path) for cached in self._of_the_host):
                self._software.add(folder)
        else:
            for pattern in _OPENED_AT_RUN_TIME:
                for name in sorted(fnmatch.filter(self._cache, pattern)):
                    self._need(name, (), ())
        self._pending.extend((path, ()) for path in extensions)
        while True:  # a library brings its whole prefix, whose other files link more
            self._pending.extend((path, ()) for path in self._binaries() if path not in self._visited)
            if not self._pending:
                break
            while self._pending:
                self._visit(*self._pending.popleft())
        self._add_index()

    def has(self, name: str) -> bool:
        of_the_system = (cached[0] for cached in (self._system.libraries if self._system else ()))
        return name in self._index or name in self._shipped or name in of_the_system

    def _binaries(self) -> list[str]:
        files = (path for path, entry in self._tree.entries.items() if _may_be_binary(path, entry))
        return [*files, *sorted(self._software.loose)]

    def _add_index(self) -> None:
        index = [Cached(name, path, self._flags) for name, path in self._index.items()]
        index += gpu_driver.cached(self._of_the_host)
        if not self._system:
            self._tree.put(linker_cache.PATH, Generated(linker_cache.render(index)))
            return
        index += [cached for cached in self._of_the_host if self._is_in_reach(cached.path)]
        if not set(index) <= set(self._system.libraries):
            self._tree.mount([os.path.dirname(linker_cache.REPLACEABLE)])
            self._tree.put(linker_cache.REPLACEABLE, Generated(linker_cache.render(index)))

    def _is_in_reach(self, path: str) -> bool:
        real = self._stats.resolve(path)
        if not real or self._is_driver(path):
            return False
        return self._software.holds(real) or not distribution.is_system(real)

    def _visit(self, path: str, inherited: tuple[str, ...]) -> None:
        if path in self._visited:
            return
        self._visited.add(path)
        if not (binary := self._elf(path)):
            return
        if binary.interpreter:
            self._software.add(binary.interpreter, f"{os.path.basename(path)} starts with it")
        rpath = (*_expand(binary.rpath, path), *inherited)
        before, after = () if binary.runpath else rpath, _expand(binary.runpath, path)
        for name in binary.needed:
            self._need(name, (*before, *self._search_path, *after), rpath)
            if distribution.is_system(path):  # the shell has to start before LD_LIBRARY_PATH is set
                self._need(name, (*before, *after), rpath)

    def _need(self, name: str, folders: Sequence[str], inherited: tuple[str, ...]) -> None:
        if (name, *folders) in self._searched:
            return
        self._searched.add((name, *folders))
        path = self._find(name, folders)
        if not path or self._is_driver(path):
            return
        folder, real = os.path.dirname(path), self._stats.resolve(path) or path
        is_held, is_system_file = self._software.holds(real), not self._software.is_a_tree(real)
        is_second_copy = not is_held and name in self._shipped and folder not in folders
        if is_second_copy and (not is_system_file or self._stats.followed(path).size > _SECOND_COPY_LIMIT):
            return  # such as cuDNN, which torch loads from its own wheel before anything asks for it
        if is_held and is_system_file and self._system:
            self._software.add(path)  # it may be a symlink in another folder
            return
        if not is_held and any(is_within(real, top) and top not in self._software.taken for top in self._tree.mounts):
            self._tree.add(path)  # of a venv's base Python, only what the interpreter needs is taken
        else:
            self._software.add(path, f"{name} is linked")
        if is_system_file and not self._system:
            self._index[name] = path
            self._add_plugins(name, path)
        elif folder in self._search_path or folder not in folders:  # a module's Python starts with no variables
            self._index.setdefault(name, os.path.join(os.path.realpath(folder), os.path.basename(path)))
        self._pending.append((path, inherited))

    def _add_plugins(self, name: str, path: str) -> None:
        if name in _PLUGIN_FOLDERS:
            folder = os.path.dirname(path)
            plugins = f"{folder}/{_PLUGIN_FOLDERS[name]}"
            paths = [f"{plugins}/{plugin}" for plugin in self._stats.names(plugins)]
            # Older releases keep the verbs providers beside the library.
            paths += [f"{folder}/{other}" for other in fnmatch.filter(self._stats.names(folder), "*-rdmav*.so")]
            self._pending.extend((plugin, ()) for plugin in paths if self._tree.add(plugin))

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
        return any(map(distribution.GPU_DRIVER.fullmatch, names)) or os.path.dirname(path).endswith("/stubs")


def _may_be_binary(path: str, entry: ImageEntry) -> bool:
    if not isinstance(entry, HostFile) or path.endswith((".py", ".h")):
        return False
    return bool(entry.stamp.mode & 0o111 or distribution.SHARED_LIBRARY.fullmatch(os.path.basename(path)))


def _expand(folders: Iterable[str], binary: str) -> list[str]:
    origin = os.path.dirname(binary)
    expanded = (folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for folder in folders)
    return [folder.rstrip("/") for folder in expanded if os.path.isabs(folder)]
