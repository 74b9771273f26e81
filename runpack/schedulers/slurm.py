"""Runs a job through Slurm's queue."""

from __future__ import annotations

import re
from collections.abc import Sequence

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.base.shell import ShellCode, library
from runpack.recipe import sbatch
from runpack.recipe.sbatch import Options
from runpack.schedulers import mpi_types, slurm_defaults, variables
from runpack.schedulers.scheduler import Capacity, Scheduler, StepResources
from runpack.schedulers.slurm_client import USER_SETTINGS, as_words
from runpack.schedulers.slurm_queue import QUEUE

_OF_SBATCH_ALONE = ("requeue", "no-requeue", "kill-on-invalid-dep", "ignore-pbs", "get-user-env", "parsable", "batch")
_WITHOUT_THE_JOBS_CPUS = ("env", "-u", "SLURM_CPUS_PER_TASK", "-u", "SLURM_TRES_PER_TASK")


class Slurm(Scheduler):
    name = "slurm"
    is_batch = True
    queue = QUEUE
    array_index = "SLURM_ARRAY_TASK_ID"

    def header(self, options: Options) -> list[str]:
        return [f"#SBATCH --{name}" + ("" if value is None else f"={_quote(value)}") for name, value in options.items()]

    def step_command(self, resources: StepResources, options: Sequence[str]) -> list[str]:
        cpus = resources.cpus_per_node  # Slurm 22.05 does not pass sbatch's on
        share = [f"--cpus-per-task={max(cpus // resources.tasks_per_node, 1)}"] if cpus else []
        # Later releases do, and warn that a step with more for each task "may never run".
        unset = _WITHOUT_THE_JOBS_CPUS if cpus and resources.has_fewer_tasks else ()
        return [*unset, *srun(resources, share, options)]

    def shell_functions(self) -> str:
        return "\n".join(library("runpack.schedulers", name) for name in ("slurm.sh", "batch.sh"))

    def capacity(self) -> Capacity | None:
        # Being unconfigured is no reason to run on this machine, which may be a login node.
        return Capacity() if QUEUE.is_installed() else None

    def defaults(self, wishes: Options, srun_options: Sequence[str], reporter: Reporter) -> Options:
        return slurm_defaults.find(wishes, srun_options, self.environment(wishes), reporter)

    def interactive(self, wishes: Options, has_terminal: bool) -> list[str]:
        known = {name: value for name, value in wishes.items() if name not in _OF_SBATCH_ALONE}
        return one_task(as_words(known), has_terminal)

    def beside(self, job_number: str, node: str, has_terminal: bool) -> list[str]:
        return beside(job_number, node, has_terminal)

    def mpi_interfaces(self) -> tuple[str, ...]:
        return mpi_types.offered()

    def environment(self, header: Options) -> dict[str, str]:
        # A variable would beat the script's own line.
        rivals = {f"{prefix}_{option.upper()}" for prefix in ("SBATCH", "SLURM") for option in header}
        return {name: value for name, value in variables.inherited(USER_SETTINGS).items() if name not in rivals}


def srun(resources: StepResources, share: Sequence[str], options: Sequence[str]) -> list[str]:
    """`share` says which of the job's CPUs and GPUs the step gets."""
    nodes, tasks = resources.nodes, resources.tasks_per_node
    size = [f"--nodes={nodes}", f"--ntasks={nodes * tasks}", f"--ntasks-per-node={tasks}"]
    place: list[str] = []
    if resources.first_node is not None:  # by name: in Slurm 24.11, --relative only rules out the nodes before it
        place.append(ShellCode(f'--nodelist="$(nodes_from {resources.first_node} {nodes})"'))
    if resources.overlaps and "--overlap" not in share:  # or it would wait for the CPUs and GPUs of a background step
        place.append("--overlap")
    return ["srun", *size, *place, *share, "--kill-on-bad-exit=1", "--export=ALL", *options]


def one_task(options: Sequence[str], has_terminal: bool) -> list[str]:
    terminal = "--pty" if has_terminal else "--unbuffered"
    return ["srun", *options, "--nodes=1", "--ntasks=1", "--export=ALL", terminal]


def beside(job_number: str, node: str, has_terminal: bool) -> list[str]:
    return one_task([f"--jobid={job_number}", f"--nodelist={node}", "--overlap"], has_terminal)


def _quote(value: str) -> str:
    try:
        sbatch.one_line(value)
    except ValueError as error:
        raise RunpackError(str(error)) from None
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"' if re.search(r"""[\s#"'\\]""", value) else value
