"""The role of a task of a step, and of an interactive shell in its place."""

from __future__ import annotations

import json
import os
import sys

from . import layout, machine, rendezvous, task_variables, tracker, usage
from .job import fill, publish, take_task_variables, write_atomically
from .network import nccl
from .network.settings import NodeNetwork
from .rendezvous import Master
from .staging import Staging
from .starting import become, enter_folder
from .supervisor import Supervisor
from .task_group import JobSpec, TaskGroup, TaskId
from .watcher.purge_guard import PurgeGuard
from .watcher.watch import Watch


def run(job: JobSpec, group: TaskGroup, interactive: bool) -> int:
    own = take_task_variables()
    task = TaskId(int(own.pop("RUNPACK_NODE")), int(own.pop("RUNPACK_LOCAL_TASK")))
    purge_guard = PurgeGuard.of(own)
    machine.check_mounts(job)
    enter_folder(job.workdir)
    master, beside = _meet(job, group, task)
    late = dict(task_variables.late_values(group, task, master, own), **beside)
    _write_node_files(job, late)
    if task.leads_node:
        _report_node(job, group, task)

    env = task_variables.for_task(job, group, task, master, own, beside)
    env["RUNPACK_LATE"] = json.dumps(late)
    argv = [fill(word, late) for word in group.launcher or group.command]
    if interactive:
        become(argv, env)
    if job.requeue_signal and not job.one_host:
        env = tracker.shielded(env, own)
    rank = group.task_number(task) if group.traits.tasks_are_ranks else None
    staging = Staging(group, task, late["tmp"], env)
    staging.restore_empty()
    watch = Watch(job, group, task, env, [purge_guard])
    spans_gpus = group.nodes > 1 and bool(group.gpus_per_node) and not job.one_host
    nccl_log = nccl.observed(env, f"{group.name}.{task.local_task}", spans_gpus)
    if group.service:
        from .service import ServiceSupervisor

        supervisor: Supervisor = ServiceSupervisor(job, group, task, rank, late, staging.note_present)
    else:
        supervisor = Supervisor(job, group.name, rank, is_task=True)
    with usage.sampled(f"node{group.job_node(task)}", env, bool(group.gpus_per_node)), nccl_log:
        status = watch.run(argv, lambda env: supervisor.run(argv, env, watch.finish))
    if not status and not group.service and group is not job.groups[-1]:
        staging.report()
    return status


def _meet(job: JobSpec, group: TaskGroup, task: TaskId) -> tuple[Master, dict[str, str]]:
    """The group's master, and the addresses of the background steps beside it."""
    one_host = job.one_host or group.nodes == 1
    if not any(other.service for other in job.groups):
        return rendezvous.meet(group, task, one_host), {}
    from . import addresses

    addresses.choose_port(group, task)
    master = rendezvous.meet(group, task, one_host)
    return master, addresses.late_values(job, group, master)


def _write_node_files(job: JobSpec, late: dict[str, str]) -> None:
    """Configs that hold a value known only now are filled in once for each node."""
    for folder in (f"{late['tmp']}/cache/triton/autotune", late["config"]):
        os.makedirs(folder, exist_ok=True)
    for name in os.listdir(layout.CONFIG) if job.late_configs else []:
        with open(f"{layout.CONFIG}/{name}", "rb") as template:
            try:
                content = os.fsencode(fill(os.fsdecode(template.read()), late))
            except KeyError:  # it holds the address of a step that does not run yet
                continue
        write_atomically(f"{late['config']}/{name}", content, late["tmp"])  # each task of the node writes the same


def _report_node(job: JobSpec, group: TaskGroup, task: TaskId) -> None:
    facts = machine.describe()
    publish(f"node{group.job_node(task)}.hardware", facts)
    NodeNetwork(job).report(bool(group.gpus_per_node))
    warning = group.gpus_per_node and machine.driver_warning(facts["driver"], job.cuda)
    if warning:
        print(f"runpack: warning: {warning}", file=sys.stderr)
