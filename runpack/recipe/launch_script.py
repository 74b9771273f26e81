"""A launch script as a bundle holds it, in place of a recipe's steps."""

from __future__ import annotations

import re
from typing import Annotated

from pydantic import AfterValidator, field_validator

from runpack.base.model import AbsolutePath, Model
from runpack.recipe import sbatch
from runpack.recipe.resources import Line
from runpack.recipe.sbatch import Options

ARRAY_AXIS = "task"  # a job array is a sweep over this
# runpack carries these out itself, since Slurm knows only the run's folder.
NOT_FOR_SLURM = frozenset("array error export input open-mode output".split())
_ALSO_FOR_SLURM = frozenset("gpus gpus-per-socket gpus-per-task ntasks ntasks-per-gpu ntasks-per-node signal".split())


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"{name!r} is not the name of a variable")
    return name


class ModuleCall(Model):
    words: tuple[str, ...]
    changes: dict[Annotated[str, AfterValidator(_variable_name)], list[str | None]]  # each value before and after


class LaunchScript(Model):
    path: AbsolutePath | None  # None for --wrap and for standard input
    text: str
    options: dict[str, Line | None]  # sbatch's, by their long names
    submit_folder: AbsolutePath
    environment: AbsolutePath  # the frozen one
    environment_names: tuple[str, ...] = ()
    conda_base: AbsolutePath | None = None
    modules: tuple[str, ...] = ()
    module_calls: tuple[ModuleCall, ...] = ()
    container_names: dict[str, tuple[str, ...]] = {}  # the other names of each of the manifest's `containers`

    @field_validator("options")
    @classmethod
    def _portable(cls, options: Options) -> Options:
        for name, value in options.items():
            check_option(name, value)
        return options


def check_option(name: str, value: str | None) -> None:
    """Refuse what a bundle cannot carry. Raises ValueError."""
    if not re.fullmatch(r"[a-zA-Z][\w-]*", name, re.ASCII) or sbatch.long_name(name) != name:
        raise ValueError(f"{name!r} is not the full name of an option of sbatch")
    if name in sbatch.RESERVED.keys() - NOT_FOR_SLURM - _ALSO_FOR_SLURM:
        raise ValueError(f"a frozen script cannot have sbatch's --{name}")
    if name == "time":
        sbatch.seconds_in(value or "")
    if name not in NOT_FOR_SLURM:
        sbatch.check_portable({name: value})
