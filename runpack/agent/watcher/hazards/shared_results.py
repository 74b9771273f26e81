"""Stops a run before it replaces a file of the host's that belongs to another run's results."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import time

from ... import layout
from ..answerer import Stop
from ..files import comes_to_rest, folders_around, fresh_status, have_same_bytes, is_on_node_disk, unfollowed
from ..notes import WRITES, Answer, Note, Question, Topic, Use
from ..spec import Holder, WatchSpec
from .caches import Caches
from .claims import Claim, Claims

_CAUSE = "shared_result"
_SET_ASIDE = "not-replaced"  # below output/
_PATIENCE = 30.0  # from a claim to its file. After that, the file is taken to have been moved away
_CLOCK_SLACK = 5.0  # between a file server and a node
_MOST_NEIGHBOURS = 2000
_MOST_DERIVED_BYTES = 1 << 30


class SharedResults:
    def __init__(self, spec: WatchSpec, claims: Claims, caches: Caches) -> None:
        self._spec, self._claims, self._caches = spec, claims, caches
        self._declared = tuple(f"{folder}/" for folder in spec.own_outputs)
        self._on_trial: dict[str, tuple[str, str]] = {}  # whose file it was, and a copy of that version

    def answer(self, question: Question) -> Answer:
        """To a process that is about to write to a file, or to remove one."""
        with contextlib.suppress(OSError):  # a register that cannot be used stops no run
            if question.origin:
                self._claims.release(self._spec.on_host(unfollowed(question.origin)))
            is_by_name = question.origin or question.topic == Topic.REMOVES
            path = unfollowed(question.path) if is_by_name else os.path.realpath(question.path)
            if self._spec.area_of(path).holder.is_hosts:
                if self._spec.kept_folders and self._is_kept(path, question):
                    return self._keep(path, question)
                if not self._caches.holds(path):
                    return self._decide(path, question)
        return Answer.GO_ON

    def review(self, notes: list[Note]) -> None:
        """Stop a command under `exec` that takes a later file for its original's result."""
        for note in notes if self._spec.kept_results else ():
            if note.before and note.uses & Use.READ and not note.uses & WRITES:
                name = self._spec.on_host(note.real)
                end = self._spec.kept_results.get(name)
                if end and not self._caches.is_no_result(note.real) and _is_later(note, end):
                    raise Stop(f"{name} was rewritten after the run that the command goes on from", "replaced_result")

    def finish(self) -> None:
        """Judge the files that were taken for derived data."""
        lost = []
        for path, (whose, theirs) in self._on_trial.items():
            if os.path.isfile(path) and have_same_bytes(path, theirs):
                os.unlink(theirs)
                _prune(os.path.dirname(theirs))
            else:
                lost.append(f"{whose}. That run's version is in {self._spec.on_host(theirs)}")
        if lost:
            raise Stop(f"the run has replaced {lost[0]}", _CAUSE)

    def _is_kept(self, path: str, question: Question) -> bool:
        """Whether it belongs to a run that this one goes on from by `exec`."""
        name = self._spec.on_host(path)
        above = {name, *folders_around(name), "/"}
        if not above.isdisjoint(self._spec.kept_folders):
            return True
        if os.path.isdir(path) and not os.path.islink(path):  # which is about to be renamed
            below = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
            return any(self._is_kept(file, question) for file in below)
        if self._caches.is_no_result(path) or not os.path.isfile(path):
            return False
        claim = self._claims.on(name)
        if claim:
            return claim.run in self._spec.rivals and self._holds_work_of(claim, path)
        return not above.isdisjoint(self._spec.kept_results) and os.path.getmtime(path) < self._spec.created

    def _keep(self, path: str, question: Question) -> Answer:
        is_append = not question.truncates and question.topic == Topic.WRITES
        if is_append and self._spec.area_of(path).holder is Holder.SHARED:  # the recipe says that all runs write there
            return Answer.GO_ON_ONCE
        message = (
            f"the command was about to change {self._spec.on_host(path)}, a result of the run that it goes on from"
        )
        if question.origin:
            if have_same_bytes(question.origin, path):
                return Answer.GO_ON_ONCE
            message += f". Its own version is in {self._spec.on_host(_set_aside(question.origin, path))}"
        raise Stop(message, "kept_result")

    def _decide(self, path: str, question: Question) -> Answer:
        name, removes = self._spec.on_host(path), question.topic == Topic.REMOVES
        is_declared = self._spec.area_of(path).holder is Holder.SHARED or name.startswith(self._declared)
        is_guarded = not (is_declared or self._caches.is_no_result(path))
        last = self._claims.on(name)
        while not (last and last.run == self._spec.run_id):
            holder = last or (next(self._claims.above(name), None) if is_guarded and os.path.lexists(path) else None)
            why = holder and is_guarded and self._claims.rivalry(holder.run)
            if holder and why and self._holds_work_of(holder, path):
                if question.truncates or (removes and os.path.getsize(path)):
                    self._judge(path, question, f"{name}, a result of run {holder.run}, {why}")
                return Answer.GO_ON_ONCE
            last = None if removes else self._claims.take(name, last)
            if not last:
                return Answer.GO_ON
        if removes:
            self._claims.release(name)
        return Answer.GO_ON

    def _holds_work_of(self, holder: Claim, path: str) -> bool:
        end = self._claims.end_of(holder.run)
        if end is None and holder.machine != self._claims.machine and is_on_node_disk(path):
            return False  # each node has a file of that name
        status = fresh_status(path) or self._await_file(holder, path)
        if not status or not stat.S_ISREG(status.st_mode):
            return False
        # While its writer lives, an empty file may be waiting for a buffer.
        return end is None or (status.st_size > 0 and status.st_mtime <= end + _CLOCK_SLACK)

    def _await_file(self, holder: Claim, path: str) -> os.stat_result | None:
        """A claim comes before its file, and the holder may stall in between."""
        deadline = time.monotonic() + _PATIENCE - max(time.time() - holder.made, 0)
        while time.monotonic() < deadline and self._may_still_make(holder.run, path) and not fresh_status(path):
            time.sleep(0.05)
        return fresh_status(path)

    def _may_still_make(self, run: str, path: str) -> bool:
        claim = self._claims.on(self._spec.on_host(path))
        is_claimed = claim is not None and claim.run == run
        return is_claimed and self._claims.end_of(run) is None and os.path.isdir(os.path.dirname(path))

    def _judge(self, path: str, question: Question, whose: str) -> None:
        """Stop the run, unless the other's work is safe."""
        message = f"the run was about to {'replace' if question.truncates else 'remove'} {whose}"
        with contextlib.suppress(OSError):
            if question.origin:
                if have_same_bytes(question.origin, path):
                    return
                message += f". Its own version is in {self._spec.on_host(_set_aside(question.origin, path))}"
            elif path in self._on_trial:
                return
            elif question.truncates and self._looks_derived(path) and comes_to_rest(path):
                self._on_trial[path] = whose, _set_aside(path, path)  # it will most likely get the same bytes
                return
        raise Stop(message, _CAUSE)

    def _looks_derived(self, path: str) -> bool:
        """Whether it is named after an older file beside it, as train.idx or train.txt.npy is after train.txt."""
        folder, name = os.path.split(path)
        stem = name.partition(".")[0]
        with os.scandir(folder) as entries:
            for entry, _ in zip(entries, range(_MOST_NEIGHBOURS)):
                theirs = entry.name.partition(".")[0]
                is_namesake = theirs and entry.name != name and f"{stem}_".replace("-", "_").startswith(f"{theirs}_")
                if is_namesake and entry.is_file() and not self._claims.on(self._spec.on_host(entry.path)):
                    return os.path.getsize(path) <= _MOST_DERIVED_BYTES
        return False


def _is_later(note: Note, end: float) -> bool:
    """`end` is by the clock of the run folder's file system."""
    assert note.before
    has_same_clock = False
    with contextlib.suppress(OSError):
        has_same_clock = os.stat(note.real).st_dev == os.stat(layout.OUTPUT).st_dev
    return note.before.modified / 1e9 > end + (0 if has_same_clock else _CLOCK_SLACK)


def _set_aside(file: str, path: str) -> str:
    """Copy a version of `path` into the run's output."""
    copy = f"{layout.OUTPUT}/{_SET_ASIDE}{path}"
    os.makedirs(os.path.dirname(copy), exist_ok=True)
    return shutil.copy2(file, copy)


def _prune(folder: str) -> None:
    with contextlib.suppress(OSError):
        while folder != layout.OUTPUT:
            os.rmdir(folder)
            folder = os.path.dirname(folder)
