"""What runpack needs of a container runtime."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from runpack.agent import layout
from runpack.bundle.image import Image
from runpack.paths.mounts import Mount


@dataclass(frozen=True)
class ContainerSpec:
    """What a container is to hold, whichever runtime starts it."""

    image: Image
    mounts: Sequence[Mount]
    gpu_flag: str | None  # --nv or --rocm

    @property
    def agent(self) -> list[str]:
        """What runs inside. The job script adds the agent's role and the step."""
        return [self.image.python, "-I", "-S", layout.AGENT]


@dataclass(frozen=True)
class Invocation:
    """How a task gets into its container. Each step runs: srun SRUN_OPTIONS PROGRAM ARGUMENTS."""

    arguments: Sequence[str]  # kept in one array; they end with the agent's command
    program: Sequence[str] = ()  # what starts the container on a node; nothing if srun's options do
    srun_options: Sequence[str] = ()
    setup: Sequence[str] = ()  # lines of the job script, run before the first step; they may call on_each_node


class Runtime(Protocol):
    def invoke(self, container: ContainerSpec) -> Invocation:
        """The task's own variables are in RUNPACK_TASK, which must cross into the container and no other."""
