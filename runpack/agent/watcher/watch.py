"""Watches one task: preloads the library, keeps its questions answered, and writes its report."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
import threading
import time
from typing import Callable, List, Sequence

from .. import failure, layout, preload, processes
from ..job import noting_loss, write_atomically
from ..processes import ProcessTree
from ..task_group import JobSpec, TaskGroup, TaskId
from .answerer import Answerer, Stop
from .desk import Desk
from .edges import Edges
from .folding import fold
from .hazards.answerer import Hazards
from .mapped import libraries_of
from .misses import MissedPrograms
from .mount_guard import MountGuard
from .mpi_world import MpiWorld
from .notes import Note, Question, Report, Stamp, Topic, Use
from .reading import Reader
from .saves import Saves
from .table import Entry, Flag, Reply, Table

MakeAnswerer = Callable[[JobSpec, str, Callable[[], List[Note]]], Answerer]
ANSWERERS: tuple[MakeAnswerer, ...] = (
    MountGuard,
    Edges,
    Saves,
    Hazards,
    MissedPrograms,
    MpiWorld,
)

LIBRARY = f"{os.path.dirname(os.path.abspath(__file__))}/lib/{os.uname().machine}.so"
_NOTES_OF_A_JOB = 200_000
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0  # between two reports
_LEAST_IN_TABLE = 5000  # more than a task of a large job reports, since the agent folds with better judgement
_BEATS_TO_RECLAIM = 120
_STOPPED = 1  # the exit code of a task that an answerer has failed


def budget_for(tasks: int) -> int:
    """How many notes each task may report."""
    return max(50, min(20_000, _NOTES_OF_A_JOB // tasks))


class Watch:
    """Where the library cannot be set up, the program runs all the same and is reported as unwatched."""

    def __init__(
        self,
        job: JobSpec,
        group: TaskGroup,
        task: TaskId,
        env: dict[str, str],
        answerers: Sequence[MakeAnswerer] = (),
        name: str | None = None,
        rename: Callable[[str], str] = str,
    ) -> None:
        """`answerers` are asked first. `name` is the report's, and `rename` gives each path as the report has it."""
        self._job, self._step, self._env = job, group.name, env
        self._answerers, self._rename = (*answerers, *ANSWERERS), rename
        self.name = name = name or f"{group.name}.node{task.node_rank}.{task.local_task}"
        self._report = f"{layout.REPORTS}/{name}.files"
        self._folder = f"{layout.NOTES}/{name}"  # the same in every run, for a program that saves its variables
        self._budget = budget_for(group.nodes * group.tasks_per_node)
        self._reader = Reader(job.watch, env.get("LD_LIBRARY_PATH", ""))
        self._has_ended = threading.Event()
        self._snapshot = b""
        self._notes: list[Note] = []
        self._desk: Desk | None = None
        self._mapped: dict[str, Entry] = {}
        self._written = ""
        self._longest_pause = min(_LONGEST_PAUSE, 10.0 * group.nodes)
        with contextlib.suppress(OSError):
            shutil.rmtree(self._folder, ignore_errors=True)
            os.makedirs(self._folder)
            os.symlink(LIBRARY, f"{self._folder}/watcher.so")
            if preload.can_be_loaded(f"{self._folder}/watcher.so"):
                self._table = Table(f"{self._folder}/table", job.watch, max(self._budget, _LEAST_IN_TABLE))
                self._desk = Desk(self._table, job.watch, self._reader, self._halt)

    def run(self, argv: list[str], supervise: Callable[[dict[str, str]], int]) -> int:
        """Let `supervise` run the program with the variables that it is given. It must call `finish`."""
        env, desk = self._env, self._desk
        program = os.path.abspath(shutil.which(argv[0], path=env.get("PATH")) or argv[0])
        if not desk:
            self._write(Report([], [program]))
            return supervise(env)
        for make in self._answerers:
            with desk.guarded():
                answerer = make(self._job, self._step, self._read)
                answerer.begin(env)
                desk.answerers.append(answerer)
        if desk.before_start(program) != Reply.GO_ON_ALONE:
            env = preload.with_library(env, f"{self._folder}/watcher.so")
        for chore in (desk.serve, self._beat, self._keep_checking, self._keep_reporting):
            threading.Thread(target=chore, daemon=True).start()
        status = _STOPPED if desk.stop else supervise(env)
        return _STOPPED if desk.stop else status

    def finish(self) -> None:
        """Write the last report, once the program has ended."""
        if self._desk:
            with self._desk.lock:
                self._has_ended.set()
                self._desk.renames.clear()
                self._snapshot = b""  # files may have come and gone by calls that changed no entry
                self._publish(self._desk, lambda answerer: answerer.finish)
                self._table.header.heartbeat = 0
        with contextlib.suppress(OSError):  # the link stays, or a process that outlives us would start with an error
            os.unlink(f"{self._folder}/table")

    def _halt(self, stop: Stop) -> None:
        """The claim comes first, or the death of a rank would count as the failure."""
        failure.claim(self._step, None, _STOPPED, str(stop), cause=stop.cause)
        processes.kill_below(os.getpid())
        with contextlib.suppress(OSError):
            print(f"runpack: {stop}", file=sys.stderr)

    def _beat(self) -> None:
        assert self._desk
        header = self._table.header
        while not self._has_ended.wait(0.5):
            header.heartbeat += 1
            if header.heartbeat % _BEATS_TO_RECLAIM == 0:
                self._desk.reclaim_slots()

    def _keep_checking(self) -> None:
        assert self._desk
        while not self._has_ended.wait(_FIRST_PAUSE):
            for answerer in self._desk.answerers:
                with self._desk.guarded():
                    answerer.check()

    def _keep_reporting(self) -> None:
        assert self._desk
        pause, reported = _FIRST_PAUSE, b""
        while not self._has_ended.wait(pause):
            began = time.thread_time()
            with self._desk.guarded():
                has_more = self._note_mapped(self._desk)
                snapshot = self._table.snapshot()
                if (has_more or snapshot != reported) and not self._has_ended.is_set():
                    self._publish(self._desk, lambda answerer: answerer.review)
                reported = snapshot
            # The reports of a long job take no more than a part in 500 of one core.
            pause = max(min(2 * pause, self._longest_pause), 500 * (time.thread_time() - began))

    def _note_mapped(self, desk: Desk) -> bool:
        """Add the host's libraries that the processes have loaded and not yet noted, and say whether there were any."""
        below = ProcessTree(self._job.launcher_pattern).descendants(os.getpid())
        loaded = libraries_of(process.pid for process in below).difference(self._mapped)
        new = set(filter(self._reader.is_hosts, loaded))
        for library in new:
            with contextlib.suppress(OSError):
                self._mapped[library] = Entry(0, library, Use.READ, Stamp.of(os.stat(library)), 0, 0, (0, 0, 0))
                self._snapshot = b""
                desk.ask(Question(Topic.LOADS_CODE, library))
        return bool(new)

    def _publish(self, desk: Desk, hook: Callable[[Answerer], Callable[[list[Note]], None]]) -> None:
        with desk.guarded():
            notes = self._read()
            named = [note._replace(path=self._rename(note.path), real=self._rename(note.real)) for note in notes]
            self._write(Report(fold(named, self._budget), sorted(desk.unwatched)))
            for answerer in desk.answerers:
                with desk.guarded():
                    hook(answerer)(notes)

    def _read(self) -> list[Note]:
        assert self._desk
        snapshot = self._table.snapshot()
        if snapshot != self._snapshot:
            entries = [*self._table.entries(snapshot), *self._mapped.values()]
            self._desk.unwatched.update(entry.path for entry in entries if entry.flags & Flag.UNWATCHED)
            self._snapshot, self._notes = snapshot, self._reader.notes(entries, self._desk.renames.stamps)
        return self._notes

    def _write(self, report: Report) -> None:
        text = json.dumps(report)
        if text != self._written:
            with noting_loss():
                write_atomically(self._report, text.encode())
                self._written = text
