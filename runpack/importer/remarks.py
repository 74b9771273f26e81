"""What the importer and the linter have to say about a script."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# `build` refuses a recipe while a `required` one is open. A `todo` may need nothing.
Topic = Literal["taken", "dropped", "todo", "required"]


@dataclass(frozen=True, order=True)
class Note:
    line: int  # 0 if it is about the whole script
    topic: Topic
    text: str

    @property
    def place(self) -> str:
        return f" (line {self.line})" if self.line else ""


class Notes(set[Note]):
    def say(self, line: int, topic: Topic, text: str) -> None:
        self.add(Note(line, topic, text))


@dataclass(frozen=True, order=True)
class Finding:
    line: int
    severity: Literal["error", "warning"]
    rule: str
    problem: str
    effect: str
    fix: str

    def describe(self, script: str) -> str:
        return f"{script}:{self.line}: {self.severity}: {self.problem} [{self.rule}]\n  {self.effect}\n  {self.fix}"


class Refusal(Exception):
    """The script cannot be followed past this line."""

    def __init__(self, line: int, problem: str, way_forward: str) -> None:
        super().__init__(problem)
        self.line = line
        self.problem = problem
        self.way_forward = way_forward


class BadSyntax(Exception):
    """The script is not bash. Each mistake is a line and what is wrong on it."""

    def __init__(self, *mistakes: tuple[int, str]) -> None:
        super().__init__(mistakes)
        self.mistakes = mistakes
