"""launch.json: what the plan tells the agent about a launch script."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

from .. import layout

SCRIPT = layout.CONFIG + "/slurm_script"  # a copy, under the name that Slurm gives to its own
SETTINGS = layout.CONFIG + "/launch.json"
DESK = layout.ROOT + "/desk"  # read-only; where this container calls the host
STAND_INS = DESK + "/bin"
FUNCTIONS = layout.AGENT + "/batch/functions.sh"
SHELL_VARIABLES = layout.ATTEMPT + "/shell-variables"
JOB_VARIABLES = layout.ATTEMPT + "/job-variables"
STEP = "main"


class ModuleCall(NamedTuple):
    """What one `module` command did at the build."""

    words: list[str]
    changes: dict[str, list[str | None]]  # each variable's value before and after


class Guest(NamedTuple):
    """An image that the script starts itself."""

    names: list[str]  # the paths of its file, or its URI
    variables: dict[str, str]
    hidden: list[str]  # the mount points that it does without, as it has files of its own there


class ScriptSpec(NamedTuple):
    path: str  # the original's, for `scontrol show job`
    input: str | None  # the pattern of sbatch's --input
    variables: dict[str, str]  # these beat Slurm's, which knows only the run's folder
    environment: str  # the frozen one's prefix
    environment_names: list[str]
    conda_base: str | None
    modules: list[str]  # those that are frozen
    module_calls: list[ModuleCall]
    guests: list[Guest]
    mounts: list[str]  # the container's mount points, in the order of the job script's sources
    has_slurm: bool
    shape: dict[str, int]  # for a run without Slurm: the record's, and cpus_per_task

    def to_json(self) -> str:
        return json.dumps(self._asdict(), indent=1, ensure_ascii=False) + "\n"

    @classmethod
    def read(cls) -> ScriptSpec:
        with open(SETTINGS, "rb") as file:
            spec = cls(**json.loads(os.fsdecode(file.read())))
        calls, guests = [ModuleCall(*call) for call in spec.module_calls], [Guest(*guest) for guest in spec.guests]
        return spec._replace(module_calls=calls, guests=guests)
