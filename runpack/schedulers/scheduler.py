"""What runpack needs of a scheduler."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runpack.base.report import Reporter
from runpack.recipe.sbatch import Options
from runpack.schedulers import variables
from runpack.schedulers.queue import Queue


class Capacity(NamedTuple):
    """What the user already holds: this machine, or an allocation. A batch job asks for its own."""

    nodes: int = 1
    gpus_per_node: int = 0  # the fewest that any node has
    cpus_per_node: int = 0  # the same, where the scheduler holds a step to them
    spare_gpus: int = 0  # all that some nodes have beyond the fewest
    cluster: str | None = None  # if it is on another one than this shell


@dataclass(frozen=True)
class StepResources:
    """The part of a job's resources that one step takes."""

    nodes: int
    tasks_per_node: int
    cpus_per_node: int | None
    gpus: Options  # as the header asks for them
    first_node: int | None = None  # among the job's, if it matters
    overlaps: bool = False  # other steps may run on the same nodes
    has_fewer_tasks: bool = False  # on each node than the job, so that each task has more CPUs
    is_crowded: bool = False  # a node has fewer CPUs than tasks


class Scheduler(ABC):
    """Where a job runs. A plan reads the traits and calls the first three methods, which do no I/O."""

    name: str  # the record's `executor`
    is_batch = False  # the job waits in a queue and outlives runpack; otherwise it is runpack's child
    is_one_machine = False  # every task runs on this machine, where containers stand for the nodes
    queue: Queue | None = None  # whatever knows its jobs; a batch scheduler must have one
    array_index = ""  # the variable that tells a task of a job array which one it is

    def header(self, options: Options) -> list[str]:
        """The lines at the top of a job script that ask for `options`, which have sbatch's names."""
        return []

    @abstractmethod
    def step_command(self, resources: StepResources, options: Sequence[str]) -> list[str]:
        """The words that start a step's tasks. `options` are for srun: the site's, a runtime's or a launcher's."""

    @abstractmethod
    def shell_functions(self) -> str:
        """Defines the functions that the top of job/plan/job.sh lists."""

    @abstractmethod
    def capacity(self) -> Capacity | None:
        """None if this scheduler cannot take a job from here."""

    def defaults(self, wishes: Options, srun_options: Sequence[str], reporter: Reporter) -> Options:
        """The CPUs and the memory that a job with these options should ask for, where it names none."""
        return {}

    def interactive(self, wishes: Options, has_terminal: bool) -> list[str]:
        """The words that run a command on one node with these resources, and with this process's streams."""
        return []

    def beside(self, job_number: str, node: str, has_terminal: bool) -> list[str]:
        """The same on a node of a running job, with a share in its resources."""
        return []

    def mpi_interfaces(self) -> tuple[str, ...]:
        """The values that srun's --mpi takes here, or none if they are not known."""
        return ()

    def environment(self, header: Options) -> dict[str, str]:
        """The variables that a job script with this header starts with."""
        return variables.inherited()
