"""Which of this shell's variables a new job inherits."""

from __future__ import annotations

import os
import re

from runpack.agent import environment
from runpack.agent.network.names import is_of_the_network
from runpack.base.regex import Regex
from runpack.runtimes.apptainer import INJECTING_VARIABLES

GPU_CHOICE = environment.GPU_CHOICE
_OF_ANOTHER_JOB = Regex(r"(SLURMD?|SBATCH|SRUN|SALLOC|SQUEUE|SCANCEL|PMIX?)_.*")


def inherited(*kept: Regex[str] | re.Pattern[str]) -> dict[str, str]:
    """All but those that would leak another job's or container's settings into a new one, unless they are `kept`."""
    leaking: tuple[Regex[str] | re.Pattern[str], ...] = (INJECTING_VARIABLES, GPU_CHOICE, _OF_ANOTHER_JOB)
    return {
        name: value
        for name, value in os.environ.items()
        if any(pattern.fullmatch(name) for pattern in kept) or not any(pattern.fullmatch(name) for pattern in leaking)
    } | _network_for_containers()


def _network_for_containers() -> dict[str, str]:
    """What a site's module sets with the runtime's prefix, under its plain name, so that `setup` still beats it."""
    return {
        name.removeprefix(prefix): value
        for prefix in ("SINGULARITYENV_", "APPTAINERENV_")
        for name, value in os.environ.items()
        if name.startswith(prefix) and is_of_the_network(name.removeprefix(prefix))
    }
