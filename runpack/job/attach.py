"""`runpack attach`: starts a second container beside a running job, with the same mounts."""

from __future__ import annotations

import base64
import json
import os
import socket
from collections.abc import Sequence

from runpack.agent import hostlist
from runpack.base.errors import RunpackError, suggest
from runpack.base.report import Reporter
from runpack.job import follow, secrets, subject
from runpack.job.observe import Observer, scheduler_of
from runpack.runs import events
from runpack.runs.catalog import Run
from runpack.schedulers import foreground, variables
from runpack.schedulers.slurm_client import USER_SETTINGS, addressed_to
from runpack.schedulers.slurm_queue import QUEUE


def attach(run: Run, node: str | None, command: Sequence[str], reporter: Reporter) -> int:
    """Returns the command's exit code. `node` is a name, or a number from 0."""
    observer = Observer()
    run = _running(_once_started(observer.refresh(run), reporter))
    record, history, scheduler = run.record, events.read(run.folder), scheduler_of(run)
    assert history.step
    attempt = history.attempts[-1]
    if not (script := run.folder.attach_script(attempt.number)).is_file():
        raise RunpackError(
            f"run {record.id} cannot be attached to",
            "That takes a job that this release started with a container program, and your own bundle if it "
            f"declares outputs. Its files are in {run.folder.path}",
        )
    names = [attempt.nodes] * record.shape.nodes if scheduler.is_one_machine else hostlist.expand(attempt.nodes)
    index = _index(node or "0", names)
    starter: list[str] = []
    if scheduler.is_one_machine:
        if history.owner and history.owner.host != socket.gethostname():
            raise RunpackError(f"run {record.id} runs on {history.owner.host}", "Log in there, and attach.")
    elif job := observer.job_of(run, attempt.job_id):
        starter = scheduler.beside(job.number, names[index], os.isatty(0) and os.isatty(1))
        starter += addressed_to(QUEUE.at(record.job_cluster).cluster_running(job.number))
    elif observer.found_slurm_down:
        raise RunpackError(f"Slurm does not answer for job {attempt.job_id}", "Try again in a while.")
    else:
        raise RunpackError(f"job {attempt.job_id} is not among your jobs in this queue", "Attach from its cluster.")
    if not command:
        reporter.note(
            f"This is beside run {record.id} on {names[index]}. What you change here, you change for the job."
        )
    values = secrets.available(record.secrets, record.site)
    env = secrets.into(variables.inherited(USER_SETTINGS, *[variables.GPU_CHOICE] * scheduler.is_one_machine), values)
    encoded = base64.b64encode(json.dumps(list(command)).encode()).decode()  # so that no runtime can alter it
    argv = [*starter, "bash", str(script), str(index), history.step, encoded]
    return foreground.run_interactively(argv, env, run.folder.path)


def _once_started(run: Run, reporter: Reporter) -> Run:
    subject.refuse_sweep(run)
    if run.record.state == "pending":
        reporter.note(f"Waiting for run {run.record.id} to start.")
    for latest in follow.watch(run, reporter):
        if latest.record.state == "running" and events.read(latest.folder).step:
            break
    return latest


def _running(run: Run) -> Run:
    record = run.record
    if record.state != "running":
        raise RunpackError(
            f"run {record.id} is not running: its state is {record.state}",
            f"For a shell with its results: runpack shell {record.id}",
        )
    if run.folder.record.stat().st_uid != os.getuid():  # its folder holds the script that would run
        raise RunpackError(f"run {record.id} is someone else's", "You can attach only to your own runs.")
    return run


def _index(node: str, names: Sequence[str]) -> int:
    if node in names:
        return names.index(node)
    if node.isascii() and node.isdecimal() and int(node) < len(names):
        return int(node)
    raise RunpackError(f"--node {node}: the job has no such node", suggest(node, list(dict.fromkeys(names))))
