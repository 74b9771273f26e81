"""Submits, lists and cancels Slurm's jobs."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from runpack.base import process
from runpack.base.errors import RunpackError, ToolError
from runpack.base.regex import Regex
from runpack.recipe.sbatch import Options
from runpack.runtimes.checks import Check
from runpack.schedulers.queue import Objection, Queue, QueuedJob, Standing, Submission, Unanswered, array_of
from runpack.schedulers.slurm_client import (
    addressed_to,
    as_words,
    ask,
    call,
    config_of,
    field,
    refusal_in,
    setting_in,
)

# Not a job's limits on CPUs, memory and GPUs: Slurm holds those against the nodes that are free just now.
_HOPELESS = Regex(r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|(QOS|Assoc)Max(WallDuration|Node)PerJobLimit")
WORKING_CLUSTER = "SLURM_WORKING_CLUSTER"  # by which salloc tells srun of an allocation on another cluster
_FIRST_FEDERATED_ID = 1 << 26  # the bits above these hold the cluster's number in its federation
_DATABASE_IS_DOWN = "talking to the database"
_UNCONFIGURED = "establish a configuration source|process configuration file"
_HOW_TO_CONFIGURE = "Load your cluster's Slurm module, or set SLURM_CONF. To run on this machine, use `run --local`."
_REFUSALS = {
    _UNCONFIGURED: f"Slurm's commands are here, with no usable configuration. {_HOW_TO_CONFIGURE}",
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
    "SubmitJob": (
        "You, or your account, have as many jobs in the queue as MaxSubmitJobs or GrpSubmitJobs allows. "
        "Try again when one has ended; a sweep of any size needs only one."
    ),
    "MaxJobCount|job queue full|unable to accept job": "The queue is full (MaxJobCount). Try again in a while.",
    "Invalid job array": "The cluster allows no job arrays (MaxArraySize is 0). Use `run` inside an allocation.",
    _DATABASE_IS_DOWN: "Other clusters are found through Slurm's database, which does not answer. Try again later.",
    "can't be reached now|No cluster .* known|specified clusters": (
        "Check --clusters, and SLURM_CLUSTERS in your shell. `sacctmgr show clusters` lists the names."
    ),
    "violates accounting/QOS|PerJobLimit": (
        "The request is over a limit of your account or QOS. "
        "`sacctmgr show qos` and `sacctmgr show assoc user=$USER` list them."
    ),
    "dependency problem": "Slurm no longer knows the job to wait for.",
    "Unable to contact": "The controller does not answer. Nothing was queued; try again in a while.",
    "unrecognized option": "This Slurm has no such option. Check `sbatch` in the recipe and the site.",
}
_STATES: dict[str, Standing] = {
    **dict.fromkeys(["PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED"], ("pending", None)),
    **dict.fromkeys(["RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING"], ("running", None)),
    **dict.fromkeys(["FAILED", "BOOT_FAIL"], ("failed", None)),
    **dict.fromkeys(["TIMEOUT", "DEADLINE"], ("timeout", "timeout")),
    "COMPLETED": ("completed", None),
    "CANCELLED": ("cancelled", None),
    "PREEMPTED": ("cancelled", "preempted"),
    "NODE_FAIL": ("failed", "node_lost"),
    "OUT_OF_MEMORY": ("failed", "out_of_memory"),
}
_LAST_WORDS = {
    "DUE TO TIME LIMIT": "timeout",
    "DUE TO PREEMPTION": "preempted",
    "DUE TO NODE FAILURE": "node_lost",
    r"\*\*\* JOB \S+ ON \S+ CANCELLED AT [^*\n]*?(?<!REQUEUE)(?<!TASK FAILURE) \*\*\*": "cancelled",
    r"\*\*\* JOB \S+ ON \S+ (FAILED|UNCORRECTABLE MEMORY ERROR|CANCELLED AT .* DUE TO TASK FAILURE)": "failed",
}


class SlurmQueue(Queue):
    def __init__(self, cluster: str | None = None) -> None:
        self._cluster, self._there = cluster, addressed_to(cluster)
        self.cancel_command = " ".join(["scancel", *self._there])

    def at(self, cluster: str | None) -> SlurmQueue:
        return SlurmQueue(cluster) if cluster else self

    def is_installed(self) -> bool:
        return shutil.which("sbatch") is not None

    def check(self) -> Check:
        if not self.is_installed():
            fix = "Load your cluster's Slurm module, or go to a login node. Without Slurm, runs are local."
            return Check("Slurm", False, "sbatch is not on PATH", fix)
        if version := _setting("SLURM_VERSION"):
            return Check("Slurm", True, f"{version}, cluster {self.cluster_name()}")
        if not _is_configured():
            return Check("Slurm", False, "its commands have no usable configuration", _HOW_TO_CONFIGURE, required=True)
        fix = "Try again in a while; `scontrol ping` says more. --local needs no controller."
        return Check("Slurm", False, "the controller does not answer", fix, required=True)

    def submit(self, script: Path, options: Options, arguments: Sequence[str], env: Mapping[str, str]) -> Submission:
        done = process.run(["sbatch", "--parsable", *as_words(options), script, *arguments], env=env, check=False)
        if not done.code and (job := re.search(r"^(\d+)(?:;(\S+))?$", done.text, re.M)):
            self.at(job[2])._refuse_if_it_can_never_start(job[1])
            return Submission(job[1], job[2])
        text = refusal_in(os.fsdecode(done.stderr)) or done.text.strip()
        if re.search("timed out|Zero Bytes were transmitted", text):
            raise Unanswered(
                f"Slurm gave no answer, and may have queued the job: {text}",
                "Before you try again, look at: runpack ls",
            )
        raise RunpackError(f"Slurm refused the job: {text}", _hint_for(text))

    def objection(self, script: Path, options: Options, env: Mapping[str, str]) -> Objection | None:
        done = process.run(["sbatch", "--test-only", *as_words(options), script], env=env, check=False)
        words = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
        return Objection(words, "Invalid job array" in words) if done.code else None

    def requeues(self) -> bool:
        return setting_in(config_of(self._cluster), "JobRequeue") != "0"

    def can_requeue(self, job_id: str) -> bool:
        return (
            field(r"(?m)^ +Requeue=(\d) Restarts=", ask("scontrol", *self._there, "show", "job", job_id) or "") != "0"
        )

    def states(self) -> dict[str, QueuedJob] | None:
        everywhere = ["--all", *(self._there or ["--federation"])]  # hidden partitions, and a job that a sibling runs
        mine = f"--user={os.getuid()}"
        answer = ask("squeue", "--noheader", "--array", "--states=all", *everywhere, mine, "--format=%i|%A|%T|%r|%Z")
        if answer is None:
            return None
        rows = [row for line in answer.splitlines() if len(row := line.split("|", 4)) == 5]
        rows.sort(key=lambda row: row[2] != "REVOKED")  # the copies that siblings did not get to run must not win
        return {row[0]: _job(*row) for row in rows}

    def cancel(self, job_ids: Sequence[str]) -> None:
        self._tell("scancel", *job_ids)

    def interrupt(self, job_id: str) -> None:
        if self.can_requeue(job_id):
            self._tell("scontrol", "requeue", "Incomplete", job_id)
        else:
            self.cancel([job_id])

    def _tell(self, command: str, *words: str) -> None:
        call(command, *self._there, *words, hint="Try again in a while.")

    def _refuse_if_it_can_never_start(self, job_id: str) -> None:
        """Unless the cluster is set to deny it, Slurm takes such a job and leaves it pending for ever."""
        answer = ask("squeue", "--noheader", "--all", *self._there, f"--jobs={job_id}", "--format=%r|%P|%q") or ""
        reason, _, choices = answer.strip().rpartition("\n")[2].partition("|")
        if _HOPELESS.fullmatch(reason) and "," not in choices:  # of several, the reason may be only one's
            self.cancel([job_id])
            problem = f"Slurm could never start the job in partition {choices.partition('|')[0]}: {reason}"
            raise RunpackError(problem, _hint_for(reason))

    def past_states(self) -> dict[str, Standing] | None:
        """Of the last month."""
        # Without --state, sacct leaves out a job that was held, or waited for another, until its end.
        ended = ["--starttime=now-30days", "--endtime=now", "--state=BF,CA,CD,DL,F,NF,OOM,PR,TO"]
        mine = [f"--user={os.getuid()}", *(self._there or ["--federation"])]
        try:
            answer = call("sacct", "-nPX", "--format=JobID,State", *ended, *mine)
        except ToolError as error:
            return None if re.search(_DATABASE_IS_DOWN, error.output) else {}
        rows = (line.split("|") for line in answer.splitlines())
        states = {row[0].partition("_[")[0]: row[1].partition(" ")[0] for row in rows if len(row) == 2}
        return {job_id: _STATES[state] for job_id, state in states.items() if state in _STATES}

    def is_shared(self, job_id: str) -> bool:
        number = array_of(job_id)
        return number.isdecimal() and int(number) >= _FIRST_FEDERATED_ID

    def cluster_running(self, job_id: str) -> str | None:
        if not self.is_shared(job_id):
            return self._cluster
        question = ("--noheader", "--all", "--states=all", "--Format=SiblingsActive:", f"--jobs={job_id}")
        return field(r"(?m)^(?!NA$)([\w.-]+)$", ask("squeue", *self._there, *question) or "") or self._cluster

    def outcome_in(self, log_ending: str) -> str | None:
        return next((outcome for words, outcome in _LAST_WORDS.items() if re.search(words, log_ending)), None)

    def cluster_name(self) -> str | None:
        of_job = None if WORKING_CLUSTER in os.environ else os.environ.get("SLURM_CLUSTER_NAME")
        return of_job or _setting("ClusterName")

    def architectures(self) -> set[str]:
        return set(re.findall(r"\bArch=(\w+)", ask("scontrol", *self._there, "show", "nodes") or ""))


QUEUE = SlurmQueue()


def _job(job_id: str, number: str, slurm_state: str, reason: str, folder: str) -> QueuedJob:
    state, cause = _STATES.get(slurm_state, ("unknown", None))
    if slurm_state == "CANCELLED" and reason.startswith("Dependency"):
        cause = "dependency"
    waits_for = reason if slurm_state == "PENDING" and reason != "None" else None
    return QueuedJob(job_id, number, folder, state, cause, slurm_state == "COMPLETING", waits_for)


def _is_configured() -> bool:
    """Whether the commands know of a cluster, be it up or down."""
    try:
        call("scontrol", "ping")
    except ToolError as error:
        return not re.search(_UNCONFIGURED, error.output)
    return True


def _hint_for(refusal: str) -> str:
    hints = (hint for pattern, hint in _REFUSALS.items() if re.search(pattern, refusal))
    return next(hints, "`--dry-run` shows what was asked for.")


def _setting(name: str) -> str | None:
    return setting_in(config_of(None), name)
