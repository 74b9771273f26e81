"""How the processes of a step are started. A new launcher is one file here and one line in the table.

`runpack --help` reads the table, so these files import models for their types only, and parsers where they use them.
"""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from typing import TYPE_CHECKING

from runpack.base.errors import DamagedError, RunpackError
from runpack.launchers import accelerate, deepspeed, direct, mpi, torchrun
from runpack.launchers.dialect import LaunchLine
from runpack.launchers.launcher import Launcher
from runpack.recipe.command import from_entry_point, with_python
from runpack.recipe.launcher_table import unknown_launcher

if TYPE_CHECKING:
    from runpack.recipe.frozen import Recipe

LAUNCHERS: dict[str, Launcher] = {
    "single": direct.Single(),
    "srun": direct.Srun(),
    "torchrun": torchrun.Torchrun(),
    "accelerate": accelerate.Accelerate(),
    "deepspeed": deepspeed.DeepSpeed(),
    "mpi": mpi.Mpi(),
    "node": direct.Node(),
}
DEFAULT = "single"

_HOST_PROGRAMS = ("srun", "sbatch", "singularity", "apptainer")


def named(name: str, where: str = "launcher") -> Launcher:
    """The launcher of that name. For an unknown one, the error begins with `where`."""
    if name not in LAUNCHERS:
        raise RunpackError(f"{where}: {unknown_launcher(name, LAUNCHERS)}")
    return LAUNCHERS[name]


def check_saved(recipe: Recipe, bundle: str) -> None:
    """Refuse the recipe of a bundle, by that label, if it names a launcher that this release lacks."""
    for index, step in enumerate(recipe.steps):
        if step.launcher not in LAUNCHERS:
            problem = unknown_launcher(step.launcher, LAUNCHERS)
            raise DamagedError(f"the recipe of {bundle} is not valid: steps.{index}.launcher: Value error, {problem}")


def listed() -> str:
    """The names for a help text, as in `a, b or c`."""
    *most, last = LAUNCHERS
    return f"{', '.join(most)} or {last}"


def parse(words: Sequence[str]) -> LaunchLine:
    """Take a command apart, as the launcher that it begins with would. Raises ValueError if it cannot be run."""
    typed = from_entry_point(words)
    for name, launcher in LAUNCHERS.items():
        for entry_point in launcher.entry_points:
            start = entry_point.split()
            if typed[: len(start)] == start:
                line = launcher.parse(name, entry_point, typed[len(start) :])
                if launcher.tasks_are_ranks and (inner := parse(line.command).launcher):
                    raise ValueError(f"{entry_point} would start the launcher {inner} once for each rank; keep one")
                return line
    if (program := posixpath.basename(words[0])) in _HOST_PROGRAMS:
        raise ValueError(f"runpack starts the tasks and the container itself: leave out {program}, and set launcher")
    return LaunchLine(None, with_python(words))


def forwarded_variables(recipe: Recipe) -> set[str]:
    """The shell's variables that the recipe's commands name in a launcher's flags, as in `mpirun -x NAME`."""
    return {name for step in recipe.steps for name in named(step.launcher).forwarded_variables(step)}


def any_uses_pmi(recipe: Recipe, chosen: str | None) -> bool:
    """Whether a run of the recipe, with that --launcher, may need one of the cluster's MPI interfaces."""
    names = {chosen, *(step.launcher for step in recipe.steps)}
    return any(launcher.uses_pmi for name, launcher in LAUNCHERS.items() if name in names)


def process_pattern() -> str:
    """What the agent knows a launcher's process by. It covers them all, since a wrapper may start any."""
    return "|".join(filter(None, (launcher.process_pattern for launcher in LAUNCHERS.values())))
