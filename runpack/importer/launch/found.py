"""A program that the script starts."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field

from runpack.importer.shell.state import File, Turn
from runpack.importer.shell.symbols import MARK
from runpack.launchers.dialect import LaunchLine
from runpack.recipe.counts import Counts
from runpack.recipe.sbatch import Options

_IN_A_PATH = rf"[\w./{MARK.pattern[1:-1]}-]"


@dataclass(frozen=True)
class Container:
    image: str  # an unknown, if it is defined outside the script
    line: int
    binds: tuple[str, ...] = ()
    overlay: str | None = None
    data_overlays: tuple[str, ...] = ()
    activation: tuple[tuple[str, ...], ...] = ()  # the commands that set up its environment; the first is `source`

    @property
    def activate(self) -> str:
        """As `image.activate` takes it."""
        match self.activation:
            case [[_, script]]:
                return script
        return " && ".join(map(shlex.join, self.activation))


@dataclass(frozen=True)
class Placement:
    """What stands between the batch shell and a command."""

    counts: Counts | None = None  # of the tasks, under srun
    srun: Options = field(default_factory=dict)
    container: Container | None = None
    is_mpi: bool = False  # started by mpirun


@dataclass(frozen=True)
class Launch:
    line: int
    site: tuple[int, ...]  # the same for each pass of a loop
    words: tuple[str, ...]  # from the launcher on
    parsed: LaunchLine
    placement: Placement
    env: dict[str, str]
    env_lines: dict[str, int]
    read: frozenset[str]  # the variables that the script itself has used
    folder: str
    files: dict[str, File]
    turns: tuple[Turn, ...]
    in_background: bool
    in_pipeline: bool
    is_tested: bool  # by `if`, `while`, `&&` or `||`
    is_staging: bool = False  # it only copies files, so it needs no image or variables of its own
    switches: tuple[tuple[str, bool], ...] = ()  # it starts only if each of these unknowns has that value
    enters: str | None = None  # its folder, if that is not the recipe's workdir

    def flag(self, *names: str) -> str | None:
        """The value of one of the launcher's own options, spelt with dashes or underscores."""
        own = self.words[: len(self.words) - len(self.parsed.command) + 2] if self.parsed.launcher else ()
        for word, following in zip(own, [*own[1:], ""], strict=False):
            name, equals, value = word.partition("=")
            if name.startswith("--") and name[2:].replace("-", "_") in names:
                return value if equals else following
        return None

    def names(self, path: str) -> bool:
        texts = (*self.words, *self.env.values(), *(file.text for file in self.files.values()))
        return any(map(mention_of(path).search, texts))


def mention_of(path: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!{_IN_A_PATH})(?:\./)?{re.escape(path.removeprefix('./'))}(?!{_IN_A_PATH})")
