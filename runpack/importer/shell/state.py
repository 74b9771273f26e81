"""What a shell knows at one point of a script."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from runpack.importer.remarks import Notes
from runpack.importer.shell.tree import Node

if TYPE_CHECKING:
    from runpack.importer.launch.found import Launch

Value = str | Mapping[str, str]  # an array is a mapping, whether or not its keys are numbers


@dataclass(frozen=True)
class Doubt:
    """The status of a test that only a real run could decide."""

    line: int
    presumed: int | None = None  # what it is if the variables that nobody sets are empty
    variables: tuple[str, ...] = ()
    varies: bool = False  # between the tasks of a job, or the passes of a loop


Status = int | Doubt


@dataclass(frozen=True)
class Call:
    """A command with its words expanded."""

    words: tuple[str, ...]
    line: int
    stdin: str | None = None


@dataclass(frozen=True)
class Turn:
    """One pass through a loop, or one task of a job array."""

    line: int
    name: str
    number: int
    value: str


@dataclass(frozen=True)
class File:
    """What the script has written."""

    text: str
    line: int
    is_heredoc: bool


@dataclass
class Trace:
    """What the script has done. Unlike its variables, this outlives a subshell."""

    launches: list[Launch] = field(default_factory=list)
    notes: Notes = field(default_factory=Notes)
    files: dict[str, File] = field(default_factory=dict)
    folders: dict[str, tuple[int, str]] = field(default_factory=dict)  # made; each with its line and whole path
    setup: dict[str, None] = field(default_factory=dict)  # lines for the site file
    needed: frozenset[str] = frozenset()  # the variables and arguments without which the script stops

    @property
    def has_started(self) -> bool:
        return any(not launch.is_staging for launch in self.launches)

    def copy(self) -> Trace:
        tables = dict(self.files), dict(self.folders), dict(self.setup)
        return Trace(list(self.launches), Notes(self.notes), *tables, self.needed)


@dataclass
class State:
    name: str  # $0
    arguments: tuple[str, ...]
    folder: str
    variables: dict[str, Value | None] = field(default_factory=dict)  # None once it is unset
    exported: dict[str, int] = field(default_factory=dict)  # and on which line
    associative: frozenset[str] = frozenset()
    functions: dict[str, Node] = field(default_factory=dict)
    options: frozenset[str] = frozenset()
    pushed_folders: tuple[str, ...] = ()
    hidden: tuple[dict[str, Value | None], ...] = ()  # by `local`, for each running function
    shifted: int | None = None  # how often, if the script was given no arguments: then each is an unknown
    status: int = 0
    jobs: tuple[int, ...] = ()  # the statuses of background commands

    def copy(self) -> State:
        return replace(
            self,
            variables=dict(self.variables),
            exported=dict(self.exported),
            functions=dict(self.functions),
            hidden=tuple(map(dict, self.hidden)),
        )

    def of_new_shell(self, words: Sequence[str]) -> State:
        """That of a shell which this one starts. `words` are its $0 and its arguments."""
        variables: dict[str, Value | None] = {**self.environment(), "BASH_SOURCE": words[0]}
        return State(
            words[0], tuple(words[1:]), self.folder, variables, dict(self.exported), functions=dict(self.functions)
        )

    def environment(self) -> dict[str, str]:
        return {name: value for name in self.exported if isinstance(value := self.variables.get(name), str)}


class Jump(Exception):
    """`exit`, `return`, `break` or `continue`. For the last two, `number` counts loops."""

    def __init__(self, kind: str, number: int, line: int) -> None:
        super().__init__(kind)
        self.kind = kind
        self.number = number
        self.line = line


class Opaque(Exception):
    """The output of a command substitution cannot be known."""
