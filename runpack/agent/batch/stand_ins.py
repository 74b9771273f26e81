"""The programs that a script finds first on PATH."""

from __future__ import annotations

import os
import sys
from typing import Callable, NoReturn

from ..job import AgentError, variables_in
from . import conda, guests, modules, slurm_commands, srun

_PROGRAMS: dict[str, Callable[[list[str], dict[str, str]], int]] = {
    **dict.fromkeys(["conda", "mamba", "micromamba"], conda.main),
    **dict.fromkeys(["singularity", "apptainer"], guests.main),
    **dict.fromkeys(["modulecmd", "lmod"], modules.main),
    **dict.fromkeys(["sbatch", "salloc"], slurm_commands.sbatch),
    "nvidia-smi": slurm_commands.nvidia_smi,
    "sbcast": slurm_commands.sbcast,
    "scancel": slurm_commands.scancel,
    "scontrol": slurm_commands.scontrol,
    "srun": srun.main,
    "ssh": slurm_commands.ssh,
}


def main(argv: list[str]) -> NoReturn:
    name = os.path.basename(argv[0])
    try:
        code = _PROGRAMS[name](argv[1:], _variables()) if name in _PROGRAMS else slurm_commands.ask_host(name, argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        code = 0
    except (AgentError, OSError, ValueError) as error:
        print(f"{name}: error: {error}", file=sys.stderr)
        code = 1
    os._exit(code)  # a thread may still be waiting for input


def _variables() -> dict[str, str]:
    """As this process was given them, since Python adds to its own."""
    with open("/proc/self/environ", "rb") as file:
        return variables_in(file.read())
