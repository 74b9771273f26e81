"""Answers the questions that a task's processes post in the table."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import threading
from typing import Callable, Iterator

from .. import layout
from .answerer import Answerer, Stop
from .files import unfollowed
from .notes import Answer, Question, Topic
from .programs import Fit, fit_of
from .reading import Reader
from .spec import WatchSpec
from .table import Errand, Reply, Slot, Stage, Table
from .unseen_renames import UnseenRenames

_OF_THE_HOSTS = (Topic.LOADS_CODE, Topic.WRITES, Topic.REMOVES)
_MAX_REMEMBERED = 200_000
_MAX_UNWATCHED = 100


class Desk:
    def __init__(self, table: Table, spec: WatchSpec, reader: Reader, halt: Callable[[Stop], None]) -> None:
        self.answerers: list[Answerer] = []
        self.unwatched: set[str] = set()
        self.stop: Stop | None = None
        self.lock = threading.RLock()  # held while an answerer runs
        self.renames = UnseenRenames(lambda path: any(each.guards(path) for each in self.answerers), self.ask)
        self._table = table
        self._spec = spec
        self._reader = reader
        self._halt = halt
        self._allowed: set[tuple[int, str]] = set()
        self._errors: set[str] = set()
        self._idle_states: list[int] = []

    def serve(self) -> None:
        """Run until the heartbeat ends."""
        header = self._table.header
        slots = list(header.slots)
        while header.heartbeat:
            rung = header.doorbell
            for slot in slots:
                if slot.state & 0xFF == Stage.POSTED:
                    answer: int = Answer.GO_ON
                    with self.guarded():
                        answer = self._answer(slot)
                    self._table.reply(slot, Answer.REFUSE if self.stop else answer)
            self._table.await_doorbell(rung, seconds=1)

    def reclaim_slots(self) -> None:
        """Free the slots that have not moved since the last call, long ago: their processes were killed."""
        slots = self._table.header.slots
        for slot, earlier in zip(slots, self._idle_states):
            if slot.state == earlier and earlier & 0xFF not in (Stage.FREE, Stage.POSTED):
                self._table.reply(slot, Stage.FREE)
        self._idle_states = [slot.state for slot in slots]

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Keep an answerer's `Stop`, and let no other error of the agent's reach the program."""
        try:
            with self.lock:
                yield
        except Stop as stop:
            if not self.stop:
                self.stop = stop
                self._halt(stop)
        except Exception as error:
            if type(error).__name__ not in self._errors:
                self._errors.add(type(error).__name__)
                with contextlib.suppress(OSError):
                    print(f"runpack: warning: a check of the program's files failed: {error!r}", file=sys.stderr)

    def before_start(self, program: str) -> int:
        again = False
        for answerer in self.answerers:
            with self.guarded():
                again |= answerer.before_start(program)
        fit = fit_of(program)
        if fit is not Fit.WATCHED and len(self.unwatched) < _MAX_UNWATCHED:
            self.unwatched.add(program)
        if self.ask(Question(Topic.LOADS_CODE, program)) == Answer.REFUSE:  # a link in the image may lead out of it
            return Answer.REFUSE
        return Reply.GO_ON_ALONE if fit is Fit.FOREIGN else Answer.GO_ON_ONCE if again else Answer.GO_ON

    def ask(self, question: Question) -> int:
        key = (question.topic, question.path)
        if key in self._allowed:
            return Answer.GO_ON
        if question.topic in _OF_THE_HOSTS and not self._concerns_host(question):
            return Answer.GO_ON if self._is_hosts(os.path.dirname(question.path)) else Reply.GO_ON_IN_FOLDER
        answer = Answer.GO_ON
        for answerer in self.answerers:
            with self.guarded():
                answer = answerer.answer(question) or Answer.GO_ON
            if answer != Answer.GO_ON or self.stop:
                break
        if question.topic == Topic.LOADS_CODE and answer == Answer.GO_ON and len(self._allowed) < _MAX_REMEMBERED:
            self._allowed.add(key)
        if question.topic == Topic.CANNOT_REMOVE and answer in (Answer.DONE, Answer.RETRY):
            self._table.header.has_settled_removal = True
        return Answer.REFUSE if self.stop else answer

    def _answer(self, slot: Slot) -> int:
        path, origin = re.sub(r"/\.$", "", os.fsdecode(slot.path)) or "/", os.fsdecode(slot.origin)
        if slot.topic in (Errand.MAY_RENAME_UNSEEN, Errand.HAS_RENAMED_UNSEEN):
            return self._follow_rename(origin and unfollowed(origin), unfollowed(path))
        if slot.topic == Errand.WILL_START:
            return self.before_start(path)
        if slot.topic == Errand.WILL_DROP_LINK:
            self._reader.remember_link(path)
            return Answer.GO_ON
        return self.ask(Question(Topic(slot.topic), path, origin, bool(slot.truncates), slot.process))

    def _follow_rename(self, origin: str, path: str) -> int:
        if origin:
            self.renames.settle(origin, path)
        elif self._concerns_host(Question(Topic.WRITES, path)):
            self.renames.prepare(path)
        return Reply.GO_ON_REPLACED if path in self.renames.stamps else Answer.GO_ON

    def _concerns_host(self, question: Question) -> bool:
        real = unfollowed(question.path) if question.origin else os.path.realpath(question.path)
        if real.startswith(layout.BORROWED + "/") or self._spec.is_frozen_alone(real):
            return question.topic == Topic.LOADS_CODE
        return self._spec.area_of(real).holder.is_hosts

    def _is_hosts(self, folder: str) -> bool:
        """Whether a file in it can be the host's, as one that is mounted by itself is."""
        real = os.path.realpath(folder)
        mounted = (area for area in self._spec.areas if os.path.dirname(area.point) == real)
        has_hosts = any(area.holder.is_hosts for area in (self._spec.area_of(real), *mounted))
        return has_hosts or f"{real}/".startswith(layout.BORROWED + "/")
