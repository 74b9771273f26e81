"""The programs that a script finds first on PATH."""

from __future__ import annotations

import os
import sys
from typing import NoReturn

from ..job import AgentError, variables_in


def main(argv: list[str]) -> NoReturn:
    name = os.path.basename(argv[0])
    try:
        code = _run(name, argv[1:], _variables())
        sys.stdout.flush()
    except BrokenPipeError:
        code = 0
    except (AgentError, OSError, ValueError) as error:
        print(f"{name}: error: {error}", file=sys.stderr)
        code = 1
    os._exit(code)  # a thread may still be waiting for input


def _run(name: str, words: list[str], env: dict[str, str]) -> int:
    """Each loads only its own modules, since a script may call it in a loop."""
    if name == "srun":
        from . import srun

        return srun.main(words, env)
    if name in ("conda", "mamba", "micromamba"):
        from . import conda

        return conda.main(words, env)
    if name in ("singularity", "apptainer"):
        from . import guests

        return guests.main(words, env)
    if name in ("modulecmd", "lmod"):
        from . import modules

        return modules.main(words, env)
    from . import slurm_commands

    return slurm_commands.main(name, words, env)


def _variables() -> dict[str, str]:
    """As this process was given them, since Python adds to its own."""
    with open("/proc/self/environ", "rb") as file:
        return variables_in(file.read())
