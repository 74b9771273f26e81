"""Makes the node's plug-ins loadable in the image, with only those of their libraries that are not frozen.

job/plan/network.sh has copied all that they link on the host.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import shutil
import struct
import subprocess
import sys
from typing import Iterable, NamedTuple, Sequence

from .. import layout
from ..task_group import JobSpec

FOLDER = f"{layout.TMP}/network"
# Like the GPU driver, these fit one machine: a frozen libfabric may know nothing of this fabric.
_OF_THE_FABRIC = re.compile(r"lib(fabric|cxi|uc[mpst]|ucs_signal|sharp\w*|gdrapi)\.so[.\d]*")
_IS_EXPECTED = re.compile(r"lib[nr]ccl-.*|.*-fi\.so")  # the others are optional parts of libfabric and UCX
_SYSTEM_PREFIXES = ("/", "/usr", "/usr/local")
_HEADER = struct.Struct("<32xQ16xH")  # offset and number of the segments
_SEGMENT = struct.Struct("<I4xQ16xQ16x")  # type, offset, size
_DYNAMIC, _RPATH, _RUNPATH, _IGNORED_TAG = 2, 15, 29, 0x6FFFFDF8


class Library(NamedTuple):
    plugin: str  # which needs it, by its path on the host. A plug-in's first library is itself
    name: str  # below FOLDER
    path: str  # on the host; empty if that lacks it
    copy: str  # below layout.NETWORK


class Plugins(NamedTuple):
    """What FOLDER offers."""

    names: dict[str, str]  # of the plug-ins that load, by their paths on the host
    taken: list[str]  # the host's libraries that are in use
    search_path: list[str]
    problems: list[str]


def provide(job: JobSpec, libraries: Sequence[Library]) -> Plugins:
    """Fill FOLDER, unless another task of this node has."""
    if not libraries:
        return Plugins({}, [], [], [])
    if not os.path.isdir(FOLDER):
        draft = f"{layout.TMP}/.{os.urandom(8).hex()}"
        os.makedirs(f"{draft}/ucx")
        with open(f"{draft}/plugins.json", "w") as file:
            json.dump(_fill(draft, _Image(job), libraries), file)
        with contextlib.suppress(OSError):
            os.rename(draft, FOLDER)
        shutil.rmtree(draft, ignore_errors=True)
    with open(f"{FOLDER}/plugins.json") as file:
        return Plugins(*json.load(file))


class _Image:
    """Where the bundle has libraries."""

    def __init__(self, job: JobSpec) -> None:
        self.prefix = os.path.dirname(os.path.dirname(sys.executable))
        self._own = [*job.code_roots, *({self.prefix} - set(_SYSTEM_PREFIXES))]
        self._search_path = [job.image_env.get("LD_LIBRARY_PATH", ""), os.environ.get("LD_LIBRARY_PATH", "")]
        tops = map(glob.escape, [self.prefix, "/usr/local", *map(os.path.dirname, job.layer_markers)])
        patterns = ("lib", "lib64", "lib*/python*/*-packages/*/lib", "lib*/python*/*-packages/*/*/lib")
        self._folders = [folder for top in tops for pattern in patterns for folder in glob.glob(f"{top}/{pattern}")]

    def holds(self, path: str) -> bool:
        """Whether this file of the host's is frozen as a part of the environment or the code."""
        return any(path.startswith(f"{top}/") for top in self._own) and os.path.exists(path)

    def aside(self, name: str) -> str | None:
        """A library that the frozen ones find by their own search paths, as torch does its NCCL."""
        return next(filter(os.path.exists, (f"{folder}/{name}" for folder in self._folders)), None)

    def trace(self, libraries: Iterable[str], first: Sequence[str] = (), last: Sequence[str] = ()) -> str:
        """What the linker says of loading them. None of their code runs."""
        path = ":".join(filter(None, [*first, *self._search_path, *last]))
        env = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_PRELOAD": ":".join(libraries), "LD_LIBRARY_PATH": path}
        done = subprocess.run(["/bin/sh", "-c", ":"], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return os.fsdecode(done.stdout)


def _fill(folder: str, image: _Image, libraries: Sequence[Library]) -> Plugins:
    in_reach = set(re.findall(r"(\S+) => /", image.trace({library.name for library in libraries})))
    plugins = {library.plugin: library.name for library in libraries if library.path == library.plugin}
    taken, wheels, seen = {}, {}, set()
    for library in sorted(libraries, key=lambda library: library.plugin != library.path):
        name, target = library.name, f"{folder}/{library.name}"
        if name in seen:
            continue
        seen.add(name)
        is_of_fabric = library.path and (library.path in plugins or _OF_THE_FABRIC.fullmatch(name))
        if name in in_reach and not is_of_fabric:
            continue
        frozen = library.path if image.holds(library.path) else None if is_of_fabric else image.aside(name)
        if frozen and "-packages/" in frozen and not is_of_fabric:
            wheels[name] = os.path.dirname(frozen)  # through a link, it would lose its neighbours
        elif frozen:
            os.symlink(frozen, target)
        elif library.path:
            _place(f"{layout.NETWORK}/{library.copy}", target)
            taken[name] = library.path

    problems = []
    for plugin, name in list(plugins.items()):
        # Python may have loaded the environment's own libstdc++ by then, which can be newer than the system's.
        orders = ([folder], [folder, f"{image.prefix}/lib"])
        faults = [_fault(image.trace([f"{folder}/{name}"], first, list(wheels.values()))) for first in orders]
        if all(faults):
            del plugins[plugin]
            if _IS_EXPECTED.fullmatch(name):
                problems.append(f"the node's plug-in {plugin} cannot be loaded in this image: {faults[0]}")
    needed = {library.name for library in libraries if library.plugin in plugins}
    for name in seen - needed:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{folder}/{name}")
    search_path = [FOLDER, *dict.fromkeys(place for name, place in wheels.items() if name in needed)]
    return Plugins(plugins, [taken[name] for name in taken if name in needed], search_path * bool(plugins), problems)


def _fault(trace: str) -> str | None:
    found = re.search(r"[^/\s]+ => not found|[^/\s]+: version \S+ not found|cannot be preloaded.*|error while.*", trace)
    return found.group().replace(" =>", ":") if found else None


def _place(copy: str, target: str) -> None:
    """Without the library's own search path, which would lead to the host's files wherever a run sees those."""
    offsets = _search_path_tags(copy)
    if not offsets:
        os.symlink(copy, target)
        return
    shutil.copyfile(copy, target)
    with open(target, "r+b") as file:
        for offset in offsets:
            file.seek(offset)
            file.write(struct.pack("<q", _IGNORED_TAG))
    os.chmod(target, 0o555)


def _search_path_tags(library: str) -> list[int]:
    with open(library, "rb") as file, contextlib.suppress(struct.error, OverflowError, OSError, ValueError):
        table, count = _HEADER.unpack(file.read(_HEADER.size))
        file.seek(table)
        for kind, start, size in _SEGMENT.iter_unpack(file.read(count * _SEGMENT.size)):
            if kind == _DYNAMIC:
                file.seek(start)
                tags = enumerate(struct.iter_unpack("<q8x", file.read(size)))
                return [start + 16 * index for index, (tag,) in tags if tag in (_RPATH, _RUNPATH)]
    return []
