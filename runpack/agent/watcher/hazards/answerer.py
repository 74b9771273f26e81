"""Puts the watcher's questions to the two hazards, which share the register of who wrote what."""

from __future__ import annotations

import contextlib
from typing import Callable

from ... import layout
from ...job import mark
from ...task_group import JobSpec
from ..answerer import Answerer
from ..notes import WRITES, Answer, Note, Question, Topic
from .caches import Caches
from .claims import Claims
from .loose_files import LooseFiles
from .shared_results import SharedResults
from .unfrozen_code import UnfrozenCode


class Hazards(Answerer):
    def __init__(self, job: JobSpec, step: str, notes: Callable[[], list[Note]]) -> None:
        self._spec, self._notes, group = job.watch, notes, job.group(step)
        self._claims = Claims(job.watch, layout.CLAIMS, layout.ENDED, group.nodes * group.tasks_per_node)
        self._loose = LooseFiles(job.watch, self._claims)

    def begin(self, env: dict[str, str]) -> None:
        caches = Caches(env, self._spec.home)
        self._code = UnfrozenCode(self._spec, self._claims, caches, lambda: self.review(self._notes()))
        self._results = SharedResults(self._spec, self._claims, caches)

    def answer(self, question: Question) -> Answer | None:
        if question.topic == Topic.LOADS_CODE:
            return Answer.GO_ON_ONCE if self._code.check(question.path) else None
        return self._results.answer(question) if question.topic in (Topic.WRITES, Topic.REMOVES) else None

    def guards(self, path: str) -> bool:
        claim = self._claims.on(self._spec.on_host(path))
        return bool(claim and self._claims.rivalry(claim.run))

    def review(self, notes: list[Note]) -> None:
        """The library asks about no more than a part of a crowd of new files."""
        for note in notes:
            if note.files and note.uses & WRITES:
                with contextlib.suppress(OSError):
                    self._claims.note_crowd(self._spec.on_host(note.real))
        self._results.review(notes)

    def finish(self, notes: list[Note]) -> None:
        self.review(notes)
        for number in self._loose.held_by_others():
            mark(f"{number}.held")
        self._results.finish()
