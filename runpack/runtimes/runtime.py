"""What runpack needs of a container runtime."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from runpack.agent import layout
from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle
from runpack.bundle.image import Image
from runpack.bundle.store import Store
from runpack.paths.mounts import Mount
from runpack.recipe.site import Site
from runpack.runtimes.checks import Check


class ContainerSpec(NamedTuple):
    """What a container is to hold, whichever runtime starts it."""

    image: Image
    mounts: Sequence[Mount]
    gpu_flag: str | None  # --nv or --rocm
    protects_host: bool = False  # what the runtime mounts of its own accord must be read-only

    @property
    def agent(self) -> list[str]:
        """What runs inside. The job script adds the agent's role and the step."""
        return [self.image.python, "-I", "-S", layout.AGENT]


class Invocation(NamedTuple):
    """How a task gets into its container. Each step runs: srun SRUN_OPTIONS PROGRAM ARGUMENTS."""

    arguments: Sequence[str]  # kept in one array; they end with the agent's command
    program: Sequence[str] = ()  # what starts the container on a node; nothing if srun's options do
    srun_options: Sequence[str] = ()
    setup: Sequence[str] = ()  # lines of the job script, run before the first step; they may call on_each_node


class Runtime(ABC):
    """A way to start containers. One is made for each run, so `prepare` may keep what it learns for `invoke`."""

    title: str  # in messages
    needs_one_machine = False  # it cannot serve a cluster's job, so its runs are local
    reads_ahead = False  # it takes the standard input, whether or not the program reads it

    def __init__(self, site: Site, name: str | None = None) -> None:
        self.site = site
        self.name = name  # as the user chose it
        self.sees_host = True  # the run's, once that is known; false if it is isolated
        self.containers = 1  # the most that the run has on one node at a time, once that is known
        self.are_helpers_signalled: Callable[[], bool] = lambda: False  # by the scheduler, along with the program

    @abstractmethod
    def check(self) -> list[Check]:
        """Its lines of `runpack doctor`. The first says whether it works here."""

    @abstractmethod
    def prepare(self, bundle: Bundle, *, dry_run: bool, reporter: Reporter) -> str:
        """Ready the bundle's image, and return the runtime's name and version for the record.

        A dry run writes nothing. In any other, the bundle's blobs are in the store by now.
        """

    @abstractmethod
    def invoke(self, container: ContainerSpec) -> Invocation:
        """Say how to start a container, without any I/O.

        The task's own variables are in RUNPACK_TASK, which must cross into the container and no other.
        """

    def works_here(self, store: Store, *, dry_run: bool) -> bool:
        """Whether a local run that names no runtime may get this one."""
        return False
