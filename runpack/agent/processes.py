"""Finds the training processes among a program's descendants."""

from __future__ import annotations

import contextlib
import os
import re
import resource
import signal
from typing import Iterable, Iterator, NamedTuple

from . import layout

_HELPERS = ("pt_data_worker", "wandb-core")
_SHIELD_MARKER = 16  # SIGSTKFLT, which shield.c catches while the program has no handler for TERM


class Process(NamedTuple):
    pid: int
    parent: int
    name: str
    blocked: int  # these three have a bit for each signal
    ignored: int
    caught: int

    def catches(self, number: int) -> bool:
        is_only_shielded = number == signal.SIGTERM and self.catches(_SHIELD_MARKER)
        return bool(self.caught >> (number - 1) & 1) and not is_only_shielded

    def handles(self, number: int) -> bool:
        """With a handler, or by blocking it in order to wait for it."""
        return self.catches(number) or bool(self.blocked >> (number - 1) & 1)

    def dies_of(self, number: int) -> bool:
        return not (self.handles(number) or self.ignored >> (number - 1) & 1)

    @property
    def is_supervisor(self) -> bool:
        return self._words("cmdline")[3:5] == [layout.AGENT, "rank"]

    def runs(self, pattern: str) -> bool:
        """Whether its program, script or module has a name that matches."""
        return any(re.fullmatch(rf"(\S*/)?({pattern})", word) for word in self._words("cmdline")[:4])

    @property
    def is_python(self) -> bool:
        try:
            return os.path.basename(os.readlink(f"/proc/{self.pid}/exe")).startswith("python")
        except OSError:
            return False

    @property
    def local_rank(self) -> str:
        return next((word for word in self._words("environ") if word.startswith("LOCAL_RANK=")), "")

    def _words(self, name: str) -> list[str]:
        try:
            with open(f"/proc/{self.pid}/{name}", "rb") as file:
                return os.fsdecode(file.read()).split("\0")
        except OSError:
            return []


class ProcessTree:
    """The processes of this node at one moment."""

    def __init__(self, launcher_pattern: str) -> None:
        self._launchers = launcher_pattern
        self._children: dict[int, list[Process]] = {}
        for process in _running():
            self._children.setdefault(process.parent, []).append(process)

    def descendants(self, pid: int) -> Iterator[Process]:
        for child in self._children.get(pid, []):
            yield child
            yield from self.descendants(child.pid)

    def trainers(self, pid: int, number: int) -> list[Process]:
        """Who below `pid` should get a signal, so that each rank gets it once and no data loader does.

        On each branch that is the first Python program, or a rank's own supervisor, or a wrapper with a
        handler. Ranks that a program started itself get it too.
        """
        found = []
        for child in self._children.get(pid, []):
            if child.is_supervisor:
                found.append(child)
            elif child.runs(self._launchers):
                found += self.trainers(child.pid, number)
            elif child.is_python:
                found += self._ranks_of(child, number)
            elif child.catches(number) and number not in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                found.append(child)  # shells catch those three for their own ends
            else:
                found += self.trainers(child.pid, number)
        return found

    def _ranks_of(self, program: Process, number: int) -> list[Process]:
        children = self._children.get(program.pid, [])
        children = [child for child in children if child.is_python and child.name not in _HELPERS]
        if children and not program.catches(number):  # torch.multiprocessing.spawn, whose parent only waits
            spawned = [child for child in children if child.catches(number) and child.local_rank == program.local_rank]
            if spawned and not program.local_rank:
                return spawned
        ranks = [child for child in children if child.local_rank != program.local_rank or child.runs(self._launchers)]
        below = [found for child in ranks if child.runs(self._launchers) for found in self.trainers(child.pid, number)]
        return below or [program, *ranks]


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def kill_below(pid: int) -> None:
    """Kill all of its descendants but this process."""
    send([process.pid for process in ProcessTree("").descendants(pid) if process.pid != os.getpid()], signal.SIGKILL)


def forbid_core_files(pids: Iterable[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))


def _running() -> Iterator[Process]:
    for entry in filter(str.isdecimal, os.listdir("/proc")):
        try:
            with open(f"/proc/{entry}/stat", errors="replace") as file:
                head, _, tail = file.read().rpartition(")")
        except OSError:
            continue
        fields = tail.split()
        if fields and fields[0] != "Z":
            yield Process(int(entry), int(fields[1]), head.partition("(")[2], *map(int, fields[29:32]))
