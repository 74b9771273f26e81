"""What the agent's policies have in common. `ANSWERERS` in watch.py lists them."""

from __future__ import annotations

from typing import Callable

from ..task_group import JobSpec
from .notes import Answer, Note, Question


class Stop(Exception):
    """Raised by an answerer to fail the run. The program is killed, and the call that asked is never made."""

    def __init__(self, message: str, cause: str) -> None:
        super().__init__(message)
        self.cause = cause


class Answerer:
    """Made once for each task. Its hooks never run at the same time, and an error in one is only a warning."""

    def __init__(self, job: JobSpec, step: str, notes: Callable[[], list[Note]]) -> None:
        """`notes` gives all that the task has done so far, unfolded, which can take a tenth of a second."""

    def begin(self, env: dict[str, str]) -> None:
        """Called before the program starts, with its variables."""

    def before_start(self, program: str) -> bool:
        """Called when a program, by the path that names it, first starts. Returns whether to be called each time."""
        return False

    def answer(self, question: Question) -> Answer | None:
        """None or GO_ON passes the question on to the next answerer."""
        return None

    def guards(self, path: str) -> bool:
        """Whether it might object to this file being replaced. Asked where a rename can be judged only afterwards."""
        return False

    def check(self) -> None:
        """Called every few seconds while the program runs."""

    def review(self, notes: list[Note]) -> None:
        """Called now and then while the program runs, when the notes have changed."""

    def finish(self, notes: list[Note]) -> None:
        """Called once, when the program has ended and before its own failure is reported."""
