"""A launch script, read from its file and followed to its end."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from runpack.base import hostpath
from runpack.base.regex import Regex
from runpack.importer import header
from runpack.importer.launch import per_node
from runpack.importer.launch.job import Job
from runpack.importer.launch.variables import Variables
from runpack.importer.remarks import BadSyntax, Refusal
from runpack.importer.shell import builtins, parser
from runpack.importer.shell.machine import Shell
from runpack.importer.shell.state import Jump, State, Trace, Turn
from runpack.importer.shell.symbols import Symbols
from runpack.recipe import counts

MAX_WORK = 8_000_000  # for one pass through the script: about a second
_PASSES_AT_FULL_WORK = 10
_MOST_NEEDS = 12
_ALL_ARGUMENTS = Regex(r"\$\{?[@*]")


@dataclass(frozen=True)
class Ending:
    trace: Trace
    status: int
    line: int  # of the last command
    has_given_up: bool = False  # by `exit 1` or `set -e`
    lacks: frozenset[str] = frozenset()  # what was empty in the last test; `#` for the arguments


class Script:
    """Raises BadSyntax or Refusal."""

    def __init__(self, path: Path, text: str, arguments: Sequence[str]) -> None:
        self.path, self.text, self._arguments = path, text, tuple(arguments)
        self._shebang = text.partition("\n")[0].split() if text.startswith("#!") else []
        if any(name in word for word in self._shebang for name in ("python", "perl", "csh", "fish")):
            raise Refusal(1, "this is not a bash script", "Give its command to `runpack init -- COMMAND`.")
        with _bounded_depth():
            self._tree, comments = parser.parse(text + "\n")
        self.header = header.read(text, comments)
        self._tasks = self.header.array_tasks()
        self.symbols = Symbols()
        self.variables = Variables(self.symbols, self.header, str(hostpath.current_folder()))
        self._needed = frozenset[str]()
        self._unknowns: tuple[str, ...] = ()  # in place of arguments
        self._work_left = MAX_WORK * _PASSES_AT_FULL_WORK

    def follow_all(self) -> list[Ending]:
        """One ending for each task of a job array, and one for any other job."""
        return [self._follow_to_a_launch(), *map(self.follow, range(1, len(self._tasks)))]

    def _follow_to_a_launch(self) -> Ending:
        """A script that was given no arguments, and stops for the lack of something, gets unknowns for it."""
        first = ending = self.follow()
        for _ in range(0 if self._arguments else _MOST_NEEDS):
            lacks = frozenset() if ending.trace.has_started else ending.lacks
            numbers = [int(name) for name in ending.trace.needed if name.isdecimal() and len(name) == 1]
            if "#" in lacks or (max(numbers, default=0) > len(self._unknowns) and _ALL_ARGUMENTS.search(self.text)):
                self._unknowns += (self.variables.argument(len(self._unknowns) + 1, ending.line),)
                self._needed |= {str(len(self._unknowns))}
            elif not lacks - self._needed:
                break
            self._needed |= lacks - {"#"}
            ending = self.follow()
        if ending.trace.has_started:
            if not first.trace.has_started:
                advice = "The script stops here without arguments. If you give them after --, less is left to fill in."
                ending.trace.notes.say(first.line, "todo", advice)
            return ending
        self._unknowns, self._needed = (), frozenset()
        return first

    def follow(self, position: int = 0, failing: tuple[int, ...] | None = None) -> Ending:
        turns: tuple[Turn, ...] = ()
        if tasks := self._tasks:
            line = self.header.lines["array"]
            turns = (Turn(line, "task", position, self.symbols.derived("task", str(tasks[position]), line)),)
        job = Job(self.header, self.variables, turns[0].value if turns else None, failing)
        name = str(hostpath.absolute(self.path, hostpath.current_folder()))
        state = State(
            name, self._arguments or self._unknowns, self.variables.submit_folder, {"BASH_SOURCE": name}, {"PATH": 0}
        )
        state.shifted = None if self._arguments else 0
        shell = Shell(state, job, self.symbols, min(MAX_WORK, self._work_left))
        shell.turns, shell.trace.needed = turns, self._needed
        builtins.set_options(shell, self._shebang[1:])
        with _bounded_depth():
            try:
                job.start(shell)
                shell.run(self._tree)
                ending = Ending(shell.trace, shell.state.status, shell.line)
            except Jump as jump:
                ending = Ending(shell.trace, jump.number, jump.line, has_given_up=bool(jump.number))
            except BadSyntax as error:
                raise BadSyntax(
                    *((line, f"in the text for a second shell, {what}") for line, what in error.mistakes)
                ) from None
            finally:
                self._work_left -= shell.work_done
        trace = shell.trace
        trace.launches = list(per_node.joined(trace.launches, counts.of_job(self.header.options), self.symbols))
        return replace(ending, lacks=frozenset(name for name in shell.tested if not shell.state.variables.get(name)))


@contextmanager
def _bounded_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise Refusal(1, "the script nests too deeply, or calls itself without end", "Import a simpler copy.") from None
