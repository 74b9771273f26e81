"""Gives every Python file of a layer its .pyc file, since a read-only layer cannot gain one.

What the installer compiled is reused. The rest is compiled here, so that a layer is the same
whichever modules have been imported on the host.
"""

from __future__ import annotations

import json
import os
import re
import stat
import struct
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from runpack.base import process
from runpack.base.regex import Regex
from runpack.base.report import Reporter, counted
from runpack.freeze.image.entries import Folder, HostFile, ImageEntries
from runpack.freeze.image.source import SCRIPTS
from runpack.freeze.image.stat_cache import stamp_of

_HEADER = struct.Struct("<4xIII")  # flags, and the time and size of the source
_IN_RECORD = Regex(r"^([^,\n]*\.pyc),", re.MULTILINE)
_IN_EGG_INFO = Regex(r"^\.\./(.*\.pyc)$", re.MULTILINE)
_RELEASE = Regex(r"/lib(?:64)?/python(\d)\.(\d+)/")
_BATCH = 250  # fixed, because what a process compiled earlier can change the bytes that it writes
_MOST_PROCESSES = 8


class Bytecode:
    def __init__(self, python: Path, cache_tag: str, venv: str | None, reporter: Reporter) -> None:
        """In `venv`, a real path, only the installers' lists tell installed .pyc files from gained ones."""
        self._python = python
        self._cache_tag = cache_tag
        self._venv = venv
        self._reporter = reporter
        sites = {site.resolve() for site in Path(venv).glob("lib*/python*/site-packages")} if venv else ()
        self._installed = {path for site in sites for path in _listed_by_installers(site)}

    def for_entries(self, top: str, entries: ImageEntries, scratch: Path) -> ImageEntries:
        """The entries to add to those that are mounted at `top`."""
        found: dict[str, HostFile | None] = {}
        jobs: dict[str, tuple[str, str, str]] = {}
        top = top.rstrip("/")
        for path, source in entries.items():
            if not (path.endswith(".py") and isinstance(source, HostFile)):
                continue
            full_path = f"{top}/{path}"
            tag = self._tag_for(full_path)
            cache = _cache_of(path, tag)
            host_cache = f"{top}/{cache}"
            in_venv = self._venv and full_path.startswith(f"{self._venv}/")
            found[cache] = None if in_venv and host_cache not in self._installed else _if_fresh(host_cache, source)
            if not found[cache] and tag == self._cache_tag:
                jobs[cache] = (source.source, full_path, f"{scratch}/{len(jobs)}.pyc")
        self._compile(list(jobs.values()))
        found |= {cache: _host_file(output) for cache, (*_, output) in jobs.items()}

        added: ImageEntries = {}
        for cache, file in found.items():
            if file:
                added[cache.rpartition("/")[0]] = Folder()
                added[cache] = file
        return added

    def _tag_for(self, path: str) -> str:
        """Names the Python that imports a file. Another environment may have another release."""
        release = _RELEASE.search(path)
        return f"cpython-{release[1]}{release[2]}" if release else self._cache_tag

    def _compile(self, jobs: list[tuple[str, str, str]]) -> None:
        env = {"PYTHONHASHSEED": "0", "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
        argv: process.Argv = [self._python, "-S", "-B", "-W", "ignore", SCRIPTS / "compile_bytecode.py"]

        def run(batch: list[tuple[str, str, str]]) -> int:
            process.run(argv, env=env, stdin=json.dumps(batch).encode())
            return _size_of(batch)

        batches = [jobs[start : start + _BATCH] for start in range(0, len(jobs), _BATCH)]
        reporter = self._reporter if len(batches) > 1 else Reporter()  # one batch is over in a moment
        with (
            reporter.task(f"Compiling {counted(len(jobs), 'Python file')}", _size_of(jobs)) as advance,
            ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)) as pool,
        ):
            for size in pool.map(run, batches):
                advance(size)


def _size_of(jobs: Iterable[tuple[str, str, str]]) -> int:
    return sum(stamp.size for source, *_ in jobs if (stamp := stamp_of(source)))


def _cache_of(path: str, tag: str) -> str:
    folder, slash, name = path.rpartition("/")
    return f"{folder}{slash}__pycache__/{name[:-3]}.{tag}.pyc"


def _listed_by_installers(site: Path) -> Iterator[str]:
    for record in site.glob("*.dist-info/RECORD"):
        yield from (f"{site}/{name}" for name in _IN_RECORD.findall(os.fsdecode(record.read_bytes())))
    for listing in site.glob("*.egg-info/installed-files.txt"):  # from `setup.py install`
        yield from (f"{site}/{name}" for name in _IN_EGG_INFO.findall(os.fsdecode(listing.read_bytes())))


def _host_file(path: str) -> HostFile | None:
    stamp = stamp_of(path)
    if stamp and stat.S_ISLNK(stamp.mode):
        return _host_file(os.path.realpath(path))
    return HostFile(path, stamp, keeps_time=False) if stamp else None


def _if_fresh(path: str, source: HostFile) -> HostFile | None:
    """The .pyc file at `path`, if Python would use it."""
    try:
        with open(path, "rb", buffering=0) as file:
            by_hash, time, size = _HEADER.unpack(file.read(_HEADER.size))
    except (OSError, struct.error):
        return None
    return _host_file(path) if by_hash or (time, size) == (source.time, source.stamp.size) else None
