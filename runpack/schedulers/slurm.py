"""Talks to Slurm's commands. Each question is one call, for any number of jobs."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from runpack.base import process
from runpack.base.errors import RunpackError, ToolError
from runpack.base.shell import library
from runpack.recipe import sbatch
from runpack.recipe.sbatch import Options
from runpack.runs.record import Submitter
from runpack.runtimes.apptainer import INJECTING_VARIABLES
from runpack.schedulers.scheduler import Capacity, Scheduler, StepResources

_TIMEOUT = 30
_DEFAULT_MAX_ARRAY_SIZE = 1001
# Where to find Slurm and whom to charge. All else that a shell may hold describes some other job.
_KEPT = re.compile(r"SLURM_(CONF|CONF_SERVER|JWT)|(SBATCH|SLURM)_(ACCOUNT|PARTITION|QOS|CONSTRAINT|RESERVATION)")
_OF_ANOTHER_JOB = re.compile(r"(SLURMD?|SBATCH|SRUN|SALLOC|SQUEUE|SCANCEL|PMIX?)_.*")
_GPU_CHOICE = re.compile(r"(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK")
_ALLOCATION = re.compile(r"SLURM_(JOB_?ID|JOB_NODELIST|NODELIST|JOB_NUM_NODES|CLUSTER_NAME)")
_HOPELESS = ("PartitionConfig", "PartitionNodeLimit", "PartitionTimeLimit", "BadConstraints")
_UNCONFIGURED = "establish a configuration source|process configuration file"
HOW_TO_CONFIGURE = "Load your cluster's Slurm module, or set SLURM_CONF. To run on this machine, use `run --local`."
_REFUSALS = {
    _UNCONFIGURED: f"Slurm's commands are here, with no usable configuration. {HOW_TO_CONFIGURE}",
    "Invalid partition|invalid partition": "That partition does not exist. `sinfo -s` lists them.",
    "Invalid account": "Give an account that may use the partition: resources.account in your site file.",
    "Invalid qos": "That QOS does not exist, or your account may not use it.",
    "Invalid feature": 'No node has that constraint. `sinfo -o "%P %f"` lists the features.',
    "Invalid generic resource": 'No node has those GPUs. `sinfo -o "%P %G"` lists them.',
    "Node count specification|More processors requested|PartitionNodeLimit": (
        'There are not that many nodes or CPUs in the partition. `sinfo -o "%P %D %c"` lists them.'
    ),
    "Memory specification": 'No node has that much memory. `sinfo -o "%P %m"` lists it.',
    "node configuration is not available|CPU count per node|PartitionConfig|BadConstraints": (
        "There are not that many nodes, or none has that many GPUs or CPUs or that much memory. "
        '`sinfo -o "%P %D %c %m %G"` lists what there is.'
    ),
    "time limit is invalid|Invalid --time|PartitionTimeLimit": (
        'The time is over the limit. `sinfo -o "%P %l"` lists the limits.'
    ),
    "violates accounting/QOS": "The request is over a limit of your account or QOS.",
    "dependency problem": "Slurm no longer knows the job to wait for.",
    "Unable to contact": "The controller does not answer. Nothing was queued; try again in a while.",
    "unrecognized option": "This Slurm has no such option. Check `sbatch` in the recipe and the site.",
}


class Unanswered(RunpackError):
    """A busy controller can take a job and fail to say so."""


@dataclass(frozen=True)
class Job:
    id: str  # `12`, or `12_3` in an array
    number: str  # as in its $SLURM_JOB_ID, which differs from the id in an array
    state: str
    reason: str
    folder: str


def is_installed() -> bool:
    return shutil.which("sbatch") is not None


def is_configured() -> bool:
    """Whether the commands know of a cluster, be it up or down."""
    try:
        process.run(["scontrol", "ping"], env=environment_for("slurm"), timeout=_TIMEOUT)
    except ToolError as error:
        return not re.search(_UNCONFIGURED, error.output)
    return True


def environment_for(executor: str) -> dict[str, str]:
    """This shell's variables, less those that would leak another job's or container's settings into a new one."""

    def is_kept(name: str) -> bool:
        if INJECTING_VARIABLES.fullmatch(name):
            return False
        if _GPU_CHOICE.fullmatch(name):
            return executor == "local"
        if _ALLOCATION.fullmatch(name):
            return executor == "allocation"
        return not _OF_ANOTHER_JOB.fullmatch(name) or (executor != "local" and bool(_KEPT.fullmatch(name)))

    return {name: value for name, value in os.environ.items() if is_kept(name)}


def submit(script: Path, options: Sequence[str], arguments: Sequence[str], env: Mapping[str, str]) -> str:
    """Queue a job and return its id."""
    done = process.run(["sbatch", "--parsable", *options, script, *arguments], env=env, check=False)
    if not done.code and (job := re.search(r"^(\d+)(;.*)?$", done.text, re.M)):
        _refuse_if_it_can_never_start(job[1])
        return job[1]
    said = [line.removeprefix("sbatch: ").removeprefix("error: ") for line in os.fsdecode(done.stderr).splitlines()]
    text = "; ".join(filter(None, said)) or done.text.strip()
    if re.search("timed out|Zero Bytes were transmitted", text):
        raise Unanswered(
            f"Slurm gave no answer, and may have queued the job: {text}", "Before you try again, look at: runpack ls"
        )
    raise RunpackError(f"Slurm refused the job: {text}", _hint_for(text))


def _refuse_if_it_can_never_start(job_id: str) -> None:
    """Unless the cluster enforces its partitions' limits, Slurm takes such a job and leaves it pending for ever."""
    answer = _ask("squeue", "--noheader", f"--jobs={job_id}", "--format=%r|%P") or ""
    reason, _, partitions = answer.strip().partition("|")
    if reason in _HOPELESS and "," not in partitions:
        cancel([job_id])
        raise RunpackError(f"Slurm could never start the job in partition {partitions}: {reason}", _hint_for(reason))


def _hint_for(refusal: str) -> str:
    hints = (hint for pattern, hint in _REFUSALS.items() if re.search(pattern, refusal))
    return next(hints, "`--dry-run` shows what was asked for.")


def jobs() -> dict[str, Job] | None:
    """Every job of this user that the controller remembers, or None if it does not answer."""
    answer = _ask("squeue", "--noheader", "--array", "--states=all", f"--user={os.getuid()}", "--format=%i|%A|%T|%r|%Z")
    if answer is None:
        return None
    rows = (line.split("|", 4) for line in answer.splitlines())
    return {row[0]: Job(*row) for row in rows if len(row) == 5}


def accounted_states() -> dict[str, str]:
    """The state of each of this user's jobs of the last month. Empty where the cluster keeps no accounts."""
    answer = _ask("sacct", "-nPX", "--format=JobID,State", "--starttime=now-30days", f"--user={os.getuid()}")
    rows = (line.split("|") for line in (answer or "").splitlines())
    return {row[0]: row[1].partition(" ")[0] for row in rows if len(row) == 2}


def cancel(job_ids: Sequence[str]) -> None:
    process.run(["scancel", *job_ids], env=environment_for("slurm"), timeout=_TIMEOUT, hint="Try again in a while.")


def current_allocation() -> Capacity | None:
    """The allocation that this shell is in, unless that has ended."""
    job = os.environ.get("SLURM_JOB_ID")
    facts = _ask("scontrol", "--oneliner", "show", "job", job) if job else None
    if not facts or " JobState=RUNNING " not in facts:
        return None
    nodes = int(_field(r" NumNodes=(\d+)", facts) or 1)
    per_node = _field(r" TresPerNode=\S*?gpu(?:[:=][^:=,\s]+)??[:=](\d+)(?=[,\s])", facts)
    total = _field(r"gres/gpu=(\d+)", facts)
    here = os.environ.get("SLURM_GPUS_ON_NODE", "0")
    return Capacity(nodes, int(per_node or (total and int(total) // nodes) or here))


def cluster_name() -> str | None:
    return os.environ.get("SLURM_CLUSTER_NAME") or _setting("ClusterName")


def submitter() -> Submitter:
    return Submitter(uid=os.getuid(), cluster=cluster_name())


def array_of(job_id: str) -> str:
    return job_id.partition("_")[0]


def describe() -> str | None:
    version = _setting("SLURM_VERSION")
    return version and f"{version}, cluster {cluster_name()}"


def max_array_size() -> int:
    return int(_setting("MaxArraySize") or _DEFAULT_MAX_ARRAY_SIZE)


def _setting(name: str) -> str | None:
    return _field(rf"(?m)^{name}\s*= (\S+)", _ask("scontrol", "show", "config") or "")


def _field(pattern: str, text: str) -> str | None:
    return match[1] if (match := re.search(pattern, text)) else None


def _ask(*argv: str) -> str | None:
    try:
        return process.run(argv, env=environment_for("slurm"), timeout=_TIMEOUT).text
    except ToolError:
        return None


class Slurm(Scheduler):
    name = "slurm"
    is_batch = True
    array_index = "SLURM_ARRAY_TASK_ID"

    def header(self, options: Options) -> list[str]:
        return [f"#SBATCH --{name}" + ("" if value is None else f"={_quote(value)}") for name, value in options.items()]

    def step_command(self, resources: StepResources, options: Sequence[str]) -> list[str]:
        cpus = resources.cpus_per_node  # Slurm 22.05 does not pass sbatch's on
        share = [f"--cpus-per-task={max(cpus // resources.tasks_per_node, 1)}"] if cpus else []
        return srun(resources, share, options)

    def shell_functions(self) -> str:
        return "\n".join(library("runpack.schedulers", name) for name in ("slurm.sh", "batch.sh"))

    def capacity(self) -> Capacity | None:
        # Being unconfigured is no reason to run on this machine, which may be a login node.
        return Capacity() if is_installed() else None


def srun(resources: StepResources, share: Sequence[str], options: Sequence[str]) -> list[str]:
    """`share` says which of the job's CPUs and GPUs the step gets."""
    nodes, tasks = resources.nodes, resources.tasks_per_node
    size = [f"--nodes={nodes}", f"--ntasks={nodes * tasks}", f"--ntasks-per-node={tasks}"]
    return ["srun", *size, *share, "--kill-on-bad-exit=1", "--export=ALL", *options]


def _quote(value: str) -> str:
    try:
        sbatch.one_line(value)
    except ValueError as error:
        raise RunpackError(str(error)) from None
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"' if re.search(r"""[\s#"'\\]""", value) else value
