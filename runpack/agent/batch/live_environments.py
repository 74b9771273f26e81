"""Stops a script that turns to a Python environment other than the frozen one."""

from __future__ import annotations

import os
from typing import Callable

from .. import layout
from ..task_group import JobSpec
from ..watcher.answerer import Answerer, Stop
from ..watcher.notes import Answer, Note, Question, Topic, Use
from . import desk
from .spec import DESK, STAND_INS, STEP, ScriptSpec

_MARKS = ("pyvenv.cfg", "conda-meta")
_ACTIVATE = "/bin/activate"


def how_to_freeze(asked: str, frozen: str) -> str:
    return (
        f"the script asks for the environment {asked}, and the frozen one is {frozen}. To freeze that one, activate it "
        "before you submit, or write its path out in the script. For both, list it under `image.with` in a recipe."
    )


class LiveEnvironments(Answerer):
    def __init__(self, job: JobSpec, step: str, notes: Callable[[], list[Note]]) -> None:
        self._spec, self._notes, self._frozen = job.watch, notes, ScriptSpec.read().environment
        self._is_script = step == STEP
        self._harmless: set[str] = set()

    def before_start(self, program: str) -> bool:
        """A venv's Python is a link into the image, so only its name gives it away."""
        self._check(program)
        may_follow_activation = program.startswith((f"{self._frozen}/", STAND_INS))
        if may_follow_activation:
            self.review(self._notes())
        return may_follow_activation and self._is_script

    def answer(self, question: Question) -> Answer | None:
        if question.topic == Topic.LOADS_CODE:
            self._check(os.path.realpath(question.path))
        if question.topic == Topic.HAS_NO_PROGRAM and os.path.lexists(f"{STAND_INS}/{os.path.basename(question.path)}"):
            raise Stop(f"{question.path} is the host's. Name it without its folder, so that it runs frozen", "refused")
        return None

    def review(self, notes: list[Note]) -> None:
        """Where the other one is out of sight, `source` fails and the script goes on in the frozen one."""
        for note in notes:
            if note.path.endswith(_ACTIVATE) and note.path not in self._harmless:
                is_hidden = note.uses & Use.MISSED and os.path.isdir(DESK)
                if is_hidden and not desk.output_of(["has-activate", note.path])[0]:
                    raise Stop(how_to_freeze(note.path[: -len(_ACTIVATE)], self._frozen), "other_environment")
                if note.uses & Use.READ:
                    self._check(note.real)
                self._harmless.add(note.path)

    def finish(self, notes: list[Note]) -> None:
        self.review(notes)

    def _check(self, file: str) -> None:
        if self._spec.is_frozen_alone(os.path.realpath(file)):  # such as the stand-ins in conda's own folder
            return
        folder = os.path.realpath(os.path.dirname(file))
        while folder not in self._harmless and self._spec.area_of(folder).holder.is_hosts:
            self._harmless.add(folder)
            for mark in filter(os.path.exists, (f"{folder}/{name}" for name in _MARKS)):
                # One that the job has built from scratch is a result.
                if os.stat(mark).st_ctime < os.stat(layout.SETTINGS).st_ctime:
                    raise Stop(how_to_freeze(folder, self._frozen), "other_environment")
            folder = os.path.dirname(folder)
