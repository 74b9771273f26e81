"""The variables that a task's program sees."""

from __future__ import annotations

import os
import socket
import sys

from . import gpu_driver, hostlist, layout, mpi, rendezvous
from .environment import BACKGROUND, FIXED_HASHES, choice_of_gpus, node_caches, overlay
from .job import fill
from .network.settings import NodeNetwork
from .rendezvous import Master
from .task_group import JobSpec, TaskGroup, TaskId

# What container runtimes let through from the host, or add for their own use.
_LEAKS = {"http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy", "prompt_command"}


def late_values(group: TaskGroup, task: TaskId, master: Master, own: dict[str, str]) -> dict[str, str]:
    """The value of each `@{name}`. `own` holds the variables that the host gave this task."""
    tmp = f"{layout.TMP}/node{group.job_node(task)}"
    return {
        "node_rank": str(task.node_rank),
        "rank": str(group.task_number(task)),
        "local_rank": str(task.local_task),
        "master_addr": master.address,
        "master_port": str(master.port),
        "hostnames": "\n".join(hostlist.of_step(own, group.nodes)),
        "job_id": own["RUNPACK_JOB_ID"],
        "tmp": tmp,
        "config": f"{tmp}/{BACKGROUND}/{group.name}/config" if group.service else f"{tmp}/config",
    }


def for_task(
    job: JobSpec,
    group: TaskGroup,
    task: TaskId,
    master: Master,
    own: dict[str, str],
    addresses: dict[str, str] | None = None,
) -> dict[str, str]:
    """The variables of a task's program. Later ones win: the image, runpack, the node, the user, the task."""
    late = dict(late_values(group, task, master, own), **(addresses or {}))
    env = {name: value for name, value in os.environ.items() if name.lower() not in _LEAKS}
    overlay(env, job.image_env)
    env.update(node_caches(late["tmp"]))
    env.update(HOME=job.watch.home, TMPDIR=os.path.dirname(late["config"]), PWD=job.workdir, **_gloo_interface(master))
    env.update(dict.fromkeys(("USER", "LOGNAME"), own["RUNPACK_USER"]) if own.get("RUNPACK_USER") else {})
    env.update(PYTHONUNBUFFERED="1", PYTHONFAULTHANDLER="1", PYTHONNOUSERSITE="1")
    if group.procs_per_node * (group.nodes if job.one_host else 1) > 1:
        env.setdefault("OMP_NUM_THREADS", "1")  # as torchrun does; or each rank would spin on every core
    env = {**FIXED_HASHES, **mpi.defaults(own), **env}
    chosen, network = {name: fill(value, late) for name, value in group.variables.items()}, NodeNetwork(job)
    env.update(mpi.fit_for_container(network.variables(chosen), own))
    env.update(network.search_path(env.get("LD_LIBRARY_PATH", "")))
    overlay(env, chosen)
    env.update(network.relocated(env))
    if "JAX_COORDINATOR_ADDRESS" in env and _gloo_interface(master):
        env["RUNPACK_JAX_ADDRESS"] = master.own_address  # for own_address.c
    env.update(own)
    if "SLURM_ARRAY_TASK_ID" in own:  # points that take turns in one job have a number each
        env["SLURM_JOB_ID"] = own["RUNPACK_JOB_ID"]
    if "SLURM_NTASKS" in own:  # Lightning needs it, and srun leaves it unset or as the whole job had it
        env["SLURM_NTASKS_PER_NODE"] = str(group.tasks_per_node)
    env.update(_topology(group, task, master))
    if mpi.LAUNCHED in env and group.traits.tasks_are_ranks:
        env.update(mpi.as_from_mpirun(group, int(own.get("SLURM_PROCID", env["RANK"])), task.local_task))
    env.update(RUNPACK_STEP=group.name, RUNPACK_PYTHON=sys.executable)
    env["RUNPACK_FINISHED"] = f"{layout.REPORTS}/{group.name}.finished"
    # A real scontrol, which a site may mount, would requeue the job behind its script's back.
    folders = [f"{layout.AGENT}/bin", env["PATH"]]
    env["PATH"] = ":".join(folders if job.requeue_signal else reversed(folders))
    if job.rehearsal_gpus:
        first = group.job_node(task) * job.rehearsal_gpus
        visible = own.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(first + job.rehearsal_gpus)))
        env["CUDA_VISIBLE_DEVICES"] = ",".join(visible.split(",")[first:][: job.rehearsal_gpus])
        if "CUDA_VISIBLE_DEVICES" in chosen:  # its numbers count within this node's share
            share = {str(number): gpu for number, gpu in enumerate(env["CUDA_VISIBLE_DEVICES"].split(","))}
            chosen["CUDA_VISIBLE_DEVICES"] = ",".join(
                share.get(gpu, "-1" if gpu.isdecimal() else gpu) for gpu in chosen["CUDA_VISIBLE_DEVICES"].split(",")
            )
    env.update(choice_of_gpus(chosen))
    if "CUDA_VISIBLE_DEVICES" in env:
        env["RUNPACK_GPUS"] = env["CUDA_VISIBLE_DEVICES"]
    return gpu_driver.in_reach(env)


def _topology(group: TaskGroup, task: TaskId, master: Master) -> dict[str, str]:
    numbers = {"NNODES": group.nodes, "NODE_RANK": task.node_rank, "MASTER_PORT": master.port}
    numbers.update(GPUS_PER_NODE=group.gpus_per_node, PROCS_PER_NODE=group.procs_per_node)
    if group.traits.distributed:  # libraries take WORLD_SIZE as a sign that a launcher has started their ranks
        numbers.update(WORLD_SIZE=group.nodes * group.procs_per_node, LOCAL_WORLD_SIZE=group.procs_per_node)
    if group.traits.distributed and group.traits.tasks_are_ranks:
        numbers.update(RANK=group.task_number(task), LOCAL_RANK=task.local_task)
    return dict({name: str(number) for name, number in numbers.items()}, MASTER_ADDR=master.address)


def _gloo_interface(master: Master) -> dict[str, str]:
    """Name the interface for Gloo, which advertises whatever the host name resolves to: on Debian, 127.0.1.1."""
    resolved = rendezvous.resolve(socket.gethostname())
    if resolved and not resolved.startswith("127."):
        return {}
    name = rendezvous.interfaces().get(master.own_address)
    return {"GLOO_SOCKET_IFNAME": name} if name else {}
