"""A launch script, read from its file and followed to its end."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from runpack.errors import RunpackError
from runpack.importer import header
from runpack.importer.launch.job import Job
from runpack.importer.launch.variables import Variables
from runpack.importer.remarks import BadSyntax, Refusal
from runpack.importer.shell import builtins, parser
from runpack.importer.shell.machine import Shell
from runpack.importer.shell.state import Jump, State, Trace, Turn
from runpack.importer.shell.symbols import MARK, Symbols
from runpack.recipe import hostpath

MAX_BYTES = 200_000
MAX_WORK = 8_000_000  # for one pass through the script: about a second
_PASSES_AT_FULL_WORK = 10


def read_text(path: Path) -> str:
    if not path.is_file():
        raise RunpackError(f"there is no script at {path}")
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise RunpackError(f"{path} is over {MAX_BYTES:,} bytes", "Is it the right file?")
    text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text or MARK.search(text):
        raise RunpackError(f"{path} is not plain text", "Save it as UTF-8.")
    return text


@dataclass(frozen=True)
class Ending:
    trace: Trace
    status: int
    line: int  # of the last command
    has_given_up: bool = False  # by `exit 1` or `set -e`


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
        self._work_left = MAX_WORK * _PASSES_AT_FULL_WORK

    def follow_all(self) -> list[Ending]:
        """One ending for each task of a job array, and one for any other job."""
        return [self.follow(number) for number in range(len(self._tasks) or 1)]

    def follow(self, position: int = 0, failing: tuple[int, ...] | None = None) -> Ending:
        turns: tuple[Turn, ...] = ()
        if tasks := self._tasks:
            line = self.header.lines["array"]
            turns = (Turn(line, "task", position, self.symbols.derived("task", str(tasks[position]), line)),)
        job = Job(self.header, self.variables, turns[0].value if turns else None, failing)
        name = str(hostpath.absolute(self.path, hostpath.current_folder()))
        state = State(name, self._arguments, self.variables.submit_folder, {"BASH_SOURCE": name}, {"PATH": 0})
        state.shifted = None if self._arguments else 0
        shell = Shell(state, job, self.symbols, min(MAX_WORK, self._work_left))
        shell.turns = turns
        builtins.set_options(shell, self._shebang[1:])
        with _bounded_depth():
            try:
                job.start(shell)
                shell.run(self._tree)
            except Jump as jump:
                return Ending(shell.trace, jump.number, jump.line, has_given_up=bool(jump.number))
            except BadSyntax as error:
                raise BadSyntax(
                    *((line, f"in the text for a second shell, {what}") for line, what in error.mistakes)
                ) from None
            finally:
                self._work_left -= shell.work_done
        return Ending(shell.trace, shell.state.status, shell.line)


@contextmanager
def _bounded_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise Refusal(1, "the script nests too deeply, or calls itself without end", "Import a simpler copy.") from None
