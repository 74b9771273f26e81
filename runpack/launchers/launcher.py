"""The interface of a launcher, and the data that crosses it.

A launcher's program never sees the user's command. It starts the agent's rank program, which runs the command,
so no launcher's own parser can take, expand or drop an argument, and each rank's exit code is known.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from runpack.base.errors import RunpackError
from runpack.launchers import batch_size, total
from runpack.launchers.dialect import LauncherDialect, LaunchLine
from runpack.recipe.command import script_position
from runpack.recipe.placeholders import Placeholder

if TYPE_CHECKING:
    from runpack.bundle.image import Image
    from runpack.recipe.frozen import Step
    from runpack.recipe.resources import Resources
    from runpack.runs.record import Shape

NODE_RANK, MASTER_ADDR, MASTER_PORT = Placeholder("node_rank"), Placeholder("master_addr"), Placeholder("master_port")


@dataclass(frozen=True)
class Cluster:
    """What a launcher may know of the place where a run starts."""

    srun_options: Sequence[str] = ()  # the site's, which come after a launcher's
    mpi_interfaces: Sequence[str] = ()  # the values of srun's --mpi; none where they are not known
    passed_variables: Sequence[str] = ()  # the secrets, and the others that come from the submitting shell
    trusts_bundle: bool = True


@dataclass(frozen=True)
class LaunchContext:
    """One step of one run, with its templates filled in."""

    step: Step
    shape: Shape
    image: Image
    config_folder: str  # where the program sees the configs
    read: Callable[[str], str | None]  # a file as the program will see it, or None if it is not there
    overrides: Mapping[str, str] = field(default_factory=dict)  # from --env
    cluster: Cluster = Cluster()

    def variables(self, defaults: Mapping[str, str]) -> dict[str, str]:
        """A launcher's defaults, with the recipe's variables and then the command line's on top."""
        return {**defaults, **self.step.env, **self.overrides}

    def not_installed(self, package: str) -> RunpackError:
        return RunpackError(
            f'the launcher "{self.step.launcher}" needs {package}, which the image does not have',
            f"Install {package} and build again, or choose another --launcher.",
        )


@dataclass(frozen=True)
class LaunchSpec:
    """How the tasks of a step are started."""

    argv: tuple[str, ...] = ()  # what each task runs; none if that is the command itself
    variables: dict[str, str] = field(default_factory=dict)  # defaults, which the recipe can override
    configs: dict[str, str] = field(default_factory=dict)  # files for the config folder, by name
    srun_options: tuple[str, ...] = ()
    replaces_visible_gpus: bool = False  # argv overwrites CUDA_VISIBLE_DEVICES, so each rank must get it back


class Launcher(ABC):
    """A way to start the processes of a step. The defaults fit a program that runs once a node and starts its ranks."""

    entry_points: tuple[str, ...] = ()  # how a command that uses it begins: a program, or a module after `python -m`
    dialect = LauncherDialect()
    process_pattern = ""  # a regular expression for its programs and modules, which must get no save signal
    distributed = True  # False if it starts one process on one node
    tasks_are_ranks = False  # whether the scheduler starts each rank itself
    passes_local_rank = False  # as an argument, where a recipe only names the launcher
    implies_deepspeed = False  # whether any JSON file with a batch size is a config of DeepSpeed
    uses_pmi = False  # whether the cluster must be asked for its `mpi_interfaces`

    def parse(self, name: str, entry_point: str, words: Sequence[str]) -> LaunchLine:
        """Take apart the words after the entry point. Raises ValueError if they cannot work in a job."""
        return self.dialect.parse(name, words)

    def with_host_defaults(self, line: LaunchLine) -> LaunchLine:
        """The line, with the options that the launcher would take from the building user's own files."""
        return line

    def topology(self, line: LaunchLine, workdir: Path, resources: Resources) -> dict[str, str]:
        """The numbers of nodes and processes that the line asks for, at build time."""
        return line.topology

    def forwarded_variables(self, step: Step) -> Iterable[str]:
        """The names of the shell's variables that the step's flags hand to the program."""
        return ()

    def on_one_machine(self) -> Launcher:
        """The launcher that stands in where there is no Slurm."""
        return self

    def tasks_per_node(self, shape: Shape) -> int:
        return shape.procs_per_node if self.tasks_are_ranks and self.distributed else 1

    def shared_by_ranks(self, step: Step) -> Iterable[str]:
        """The texts that are filled in once for each node, and so cannot hold a rank."""
        return () if self.tasks_are_ranks else (*step.launcher_options, *step.env.values())

    def check(self, context: LaunchContext) -> list[str]:
        """Refuse a step that would fail after the queue, and return warnings about one that may disappoint."""
        if self.distributed and "deepspeed" in context.image.packages:
            for path in self.json_files(context):
                if text := context.read(path):
                    batch_size.check(path, text, context.step, context.shape.world_size, self.implies_deepspeed)
        asked = context.step.total
        return total.warnings(asked.origin, asked.processes, context.shape) if asked and self.distributed else []

    def json_files(self, context: LaunchContext) -> Iterable[str]:
        """The files that may hold batch sizes."""
        return batch_size.json_files_named_by(context.step)

    @abstractmethod
    def launch(self, context: LaunchContext) -> LaunchSpec:
        """How to start the step. It reads nothing but the context."""

    def rank_command(self, step: Step, image: Image) -> tuple[str, ...]:
        """What each rank runs."""
        if not step.passes_local_rank:
            return step.command
        cut = script_position(step.command) + 1
        return (*step.command[:cut], f"{self.local_rank_flag(image)}={Placeholder('local_rank')}", *step.command[cut:])

    def local_rank_flag(self, image: Image) -> str:
        return "--local_rank"


def has_at_least(image: Image, package: str, version: str) -> bool:
    """Whether the image's package is of that version or later. One that cannot be read counts as new."""
    from packaging.version import InvalidVersion, Version

    try:
        return Version(image.packages.get(package, "")) >= Version(version)
    except InvalidVersion:
        return True
