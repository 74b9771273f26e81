"""Takes apart a command that begins with mpirun or mpiexec, as Open MPI, MPICH or Intel MPI would read it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from runpack.base.regex import Regex
from runpack.launchers.dialect import LaunchLine
from runpack.recipe.command import with_python

# A step keeps its flags in these two forms, for the checks of `run`. No program is given them.
FORWARD, DROPPED = "-x=", "--dropped="

# By their names with no leading dashes. One dash or two mean the same.
_TOTALS = "n np c".split()
_PER_NODE = "N npernode ppn perhost".split()
_PLACEMENT = "map-by bind-to rank-by binding cpus-per-proc cpus-per-rank cpu-set cpu-list".split()
_HOSTS = "H host hosts".split()
_SETTINGS = {"mca": "OMPI_MCA_", "gmca": "OMPI_MCA_", "omca": "OMPI_MCA_", "pmixmca": "PMIX_MCA_"}
# How many values follow each flag that only concerns mpirun's own work, which srun and the agent do instead.
_PLUMBING = {
    **dict.fromkeys(
        "allow-run-as-root oversubscribe nooversubscribe use-hwthread-cpus report-bindings display-map "
        "display-allocation tag-output timestamp-output merge-stderr-to-stdout l prepend-rank print-rank-map "
        "envall genvall v verbose q quiet".split(),
        0,
    ),
    **dict.fromkeys(
        "hostfile machinefile f default-hostfile prefix launcher launcher-exec bootstrap bootstrap-exec rmk "
        "display output output-filename outfile-pattern errfile-pattern".split(),
        1,
    ),
    "prtemca": 2,
}
_INSTEAD = {
    **dict.fromkeys(("wdir", "wd"), "set `workdir` in the recipe"),
    **dict.fromkeys(("app", "configfile"), "all ranks run one command"),
    **dict.fromkeys(("npersocket", "rankfile", "rf"), "give the ranks of a node with -N"),
    "timeout": "set `time` under resources",
    "iface": "name the interface in a site's `env`",
}
_VARIABLE = Regex(r"[A-Za-z_]\w*", re.ASCII)


def parse(launcher: str, program: str, words: Sequence[str]) -> LaunchLine:
    """Split the words after `program`. Raises ValueError for what srun cannot do in its place."""
    reader = _Reader(program, list(words))
    while reader.rest and reader.rest[0].startswith("-") and (typed := reader.rest.pop(0)) != "--":
        reader.take_flag(typed)
    if not reader.rest:
        raise ValueError(f"{program} is given no program to run")
    if ":" in reader.rest:
        raise ValueError(f"`:` gives {program} several programs, but all ranks run one; let a script choose by $RANK")
    options = tuple(reader.options)
    return LaunchLine(launcher, with_python(reader.rest), options, reader.topology(), variables=reader.variables)


def kept(options: Sequence[str], form: str) -> list[str]:
    """The values of a step's flags of one of the two forms."""
    return [word.removeprefix(form) for word in options if word.startswith(form)]


@dataclass
class _Reader:
    program: str
    rest: list[str]
    counts: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    options: list[str] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)  # of each host that is named

    def take_flag(self, typed: str) -> None:
        flag, equals, attached = typed.partition("=")
        name = flag.lstrip("-")
        if equals:
            self.rest.insert(0, attached)
        if name in _TOTALS:
            self.counts["world_size"] = self._value(flag)
        elif name in _PER_NODE:
            self.counts["procs_per_node"] = self._value(flag)
        elif name == "pernode":
            self.counts["procs_per_node"] = "1"
        elif name in _HOSTS:
            self._take_hosts(self._value(flag))
        elif name in _PLACEMENT:
            self._take_placement(flag, self._value(flag))
        elif name == "x":
            self._take_variable(flag, self._value(flag))
        elif name in ("env", "genv"):
            first = self._value(flag)
            self._take_variable(flag, first if "=" in first else f"{first}={self._value(flag)}")
        elif name in ("envlist", "genvlist"):
            for variable in self._value(flag).split(","):
                self._take_variable(flag, variable)
        elif name in _SETTINGS:
            self._take_setting(flag, _SETTINGS[name], self._value(flag), self._value(flag))
        elif name in _PLUMBING:
            for _ in range(_PLUMBING[name] or len(equals)):
                self._value(flag)
        else:
            instead = _INSTEAD.get(name, "leave it out, or give srun's own option under `srun` in a site")
            raise ValueError(f"{self.program}'s {flag} cannot work here, where srun starts the ranks: {instead}")

    def topology(self) -> dict[str, str]:
        counts = dict(self.counts)
        if len(set(self.slots)) > 1:
            raise ValueError(f"{self.program}'s hosts have different numbers of slots, but a run's nodes are alike")
        if self.slots and not counts:  # mpirun fills the slots that it is given
            counts["procs_per_node"] = str(self.slots[0])
        if self.slots and not {"world_size", "procs_per_node"} <= counts.keys():
            counts["nodes"] = str(len(self.slots))
        return counts

    def _value(self, flag: str) -> str:
        if not self.rest:
            raise ValueError(f"{self.program}'s {flag} lacks its value")
        return self.rest.pop(0)

    def _take_hosts(self, text: str) -> None:
        hosts: dict[str, list[int]] = {}
        for host, _, number in (entry.partition(":") for entry in text.split(",")):
            hosts.setdefault(host, []).append(int(number) if number.isdecimal() else 1)
        self.slots += [sum(numbers) for numbers in hosts.values()]

    def _take_placement(self, flag: str, value: str) -> None:
        if pattern := re.match(r"ppr:([^:]+):(\w+)", value, re.IGNORECASE):
            if pattern[2].lower() != "node":
                raise ValueError(f"{self.program}'s {flag} {value} depends on the hardware: write ppr:N:node")
            self.counts["procs_per_node"] = pattern[1]
        if value.lower() not in ("none", "slot", pattern and pattern[0].lower()):
            self.options.append(f"{DROPPED}{flag} {value}")

    def _take_variable(self, flag: str, text: str) -> None:
        name, equals, value = text.partition("=")
        if not _VARIABLE.fullmatch(name):
            raise ValueError(f'{self.program}\'s {flag} needs the whole name of a variable, and "{name}" is none')
        if equals:
            self.variables[name] = value
        else:
            self.options.append(FORWARD + name)

    def _take_setting(self, flag: str, prefix: str, name: str, value: str) -> None:
        if name == "mca_base_env_list":  # Open MPI's other spelling of -x
            for entry in filter(None, value.split(";")):
                self._take_variable(flag, entry)
        else:
            self._take_variable(flag, f"{prefix}{name}={value}")
