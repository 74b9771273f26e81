"""Runs Slurm's commands, and reads what they print."""

from __future__ import annotations

import re

from runpack.base import process
from runpack.base.errors import ToolError
from runpack.base.regex import Regex
from runpack.recipe.sbatch import Options
from runpack.schedulers import variables

TIMEOUT = 30
# Where to find Slurm and whom to charge. All else that a shell may hold describes some other job.
USER_SETTINGS = Regex(r"SLURM_(CONF|CONF_SERVER|JWT)|(SBATCH|SLURM)_(ACCOUNT|PARTITION|QOS|CONSTRAINT|RESERVATION)")


def call(*argv: str, hint: str = "") -> str:
    """What one of Slurm's commands prints. Raises ToolError."""
    return process.run(argv, env=variables.inherited(USER_SETTINGS), timeout=TIMEOUT, hint=hint).text


def ask(*argv: str) -> str | None:
    """What one of Slurm's commands prints, or None if it fails."""
    try:
        return call(*argv)
    except ToolError:
        return None


def addressed_to(cluster: str | None) -> list[str]:
    """The option that sends one of Slurm's commands to another cluster. None is this one."""
    return [f"--clusters={cluster}"] if cluster else []


def config_of(cluster: str | None) -> str:
    """What `scontrol show config` prints, or nothing if the controller does not answer."""
    return ask("scontrol", *addressed_to(cluster), "show", "config") or ""


def as_words(options: Options) -> list[str]:
    return [f"--{name}" if value is None else f"--{name}={value}" for name, value in options.items()]


def refusal_in(output: str) -> str:
    """What sbatch has printed, as one line."""
    lines = (line.removeprefix("sbatch: ").removeprefix("error: ") for line in output.splitlines())
    return "; ".join(filter(None, lines))


def setting_in(config: str, name: str) -> str | None:
    """One value of what `scontrol show config` prints."""
    return field(rf"(?m)^{name}\s*= (\S+)", config)


def field(pattern: str, text: str) -> str | None:
    return match[1] if (match := re.search(pattern, text)) else None
