"""Takes apart a launcher's own flags, such as those of `torchrun --nnodes 2 train.py`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

_PROGRAM_SWITCHES = ("m", "module", "no_python")


@dataclass(frozen=True)
class LaunchLine:
    """A command, split into the launcher's part and the program's."""

    launcher: str | None  # None if the command begins with no launcher
    command: tuple[str, ...]  # what each process runs
    options: tuple[str, ...] = ()  # the launcher's other flags
    topology: dict[str, str] = field(default_factory=dict)  # nodes, procs_per_node or world_size, as typed
    passes_local_rank: bool = False
    variables: dict[str, str] = field(default_factory=dict)  # what its flags set for each process


@dataclass(frozen=True)
class LauncherDialect:
    """A launcher's flags, by their names with underscores and no leading dashes."""

    switches: str = ""  # flags that take no value
    # For a flag that gives a count, which one; or a function from its value to the counts.
    topology: Mapping[str, str | Callable[[str], dict[str, str]]] = field(default_factory=dict)
    plumbing: str = ""  # flags whose values runpack chooses
    refused: str = ""
    no_local_rank: str = ""  # if the launcher passes --local_rank to the program, the switch that stops it

    def parse(self, launcher: str, words: Sequence[str]) -> LaunchLine:
        """Split the words after a launcher's name. Raises ValueError for a refused flag or a missing program."""
        flags, rest = _take_flags(list(words), {*_PROGRAM_SWITCHES, *self.switches.split()})
        if not rest:
            raise ValueError(f"{launcher} is given no program to run")
        options, topology = [], {}
        for name, (typed, value) in flags.items():
            if name in self.refused.split():
                raise ValueError(f"{launcher}'s {typed} cannot work here: Slurm chooses the nodes and GPUs")
            if count := self.topology.get(name):
                topology.update({count: value or ""} if isinstance(count, str) else count(value or ""))
            elif name not in (*_PROGRAM_SWITCHES, *self.plumbing.split()):
                options += [typed] if value is None else [f"{typed}={value}"] if typed[1:2] == "-" else [typed, value]
        prefix = () if "no_python" in flags else ("python", "-m") if flags.keys() & {"m", "module"} else ("python",)
        passes_local_rank = bool(self.no_local_rank) and self.no_local_rank not in flags
        return LaunchLine(launcher, (*prefix, *rest), tuple(options), topology, passes_local_rank)


def option(options: Sequence[str], name: str) -> str | None:
    """The value of one of a launcher's flags, spelt with dashes or underscores."""
    pairs = (word.partition("=") for word in options)
    return next((value for flag, _, value in pairs if flag.replace("-", "_") == f"__{name}"), None)


def _take_flags(words: list[str], switches: set[str]) -> tuple[dict[str, tuple[str, str | None]], list[str]]:
    flags: dict[str, tuple[str, str | None]] = {}
    while words and words[0].startswith("-"):
        typed, equals, value = words.pop(0).partition("=")
        if typed == "--":
            break
        name = typed.lstrip("-").replace("-", "_")
        if not equals and name not in switches and words and not re.fullmatch(r"-\D.*|.*\.py", words[0]):
            equals, value = "=", words.pop(0)
        flags[name] = (typed, value if equals else None)
    return flags, words
