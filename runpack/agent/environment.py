"""The variables that the program sees."""

from __future__ import annotations

import os
import socket
import sys
from typing import Any

from . import hostlist, layout, rendezvous
from .job import Place, Step, fill
from .rendezvous import Master

# What container runtimes let through from the host, or add for their own use.
_LEAKS = {"http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy", "prompt_command"}
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
NODE_CACHES = {
    "TORCH_EXTENSIONS_DIR": "torch-extensions",
    "TORCHINDUCTOR_CACHE_DIR": "torch-inductor",
    "TRITON_CACHE_DIR": "triton",
    "CUDA_CACHE_PATH": "cuda",
    "MIOPEN_USER_DB_PATH": "miopen",
    "MIOPEN_CUSTOM_CACHE_DIR": "miopen",
}


def late_values(step: Step, place: Place, master: Master, task: dict[str, str]) -> dict[str, str]:
    return {
        "node_rank": str(place.node_rank),
        "rank": str(step.task_number(place)),
        "local_rank": str(place.local_task),
        "master_addr": master.address,
        "master_port": str(master.port),
        "hostnames": "\n".join(hostlist.of_step(task, step.nodes)),
        "job_id": task["RUNPACK_JOB_ID"],
        "tmp": f"{layout.TMP}/node{place.node_rank}",
    }


def node_caches(tmp: str) -> dict[str, str]:
    return {name: f"{tmp}/cache/{folder}" for name, folder in NODE_CACHES.items()}


def for_task(settings: Any, step: Step, place: Place, master: Master, task: dict[str, str]) -> dict[str, str]:
    """Later entries win: the image, runpack's defaults, the recipe and site, then the task's own."""
    late = late_values(step, place, master, task)
    env = {name: value for name, value in os.environ.items() if name.lower() not in _LEAKS}
    _overlay(env, settings["image_env"], keep=_SEARCH_PATHS)
    env.update(node_caches(late["tmp"]))
    env.update(HOME=layout.HOME, TMPDIR=late["tmp"], PWD=settings["workdir"], **_gloo_interface(master))
    env.update(PYTHONUNBUFFERED="1", PYTHONFAULTHANDLER="1", PYTHONNOUSERSITE="1")
    if step.processes_per_node * (step.nodes if settings["local"] else 1) > 1:
        env.setdefault("OMP_NUM_THREADS", "1")  # as torchrun does; or each rank would spin on every core
    _overlay(env, {name: fill(value, late) for name, value in step.variables.items()}, keep=_SEARCH_PATHS)
    env.update(task)
    if "SLURM_NTASKS" in task:  # Lightning needs it, and srun leaves it unset or as the whole job had it
        env["SLURM_NTASKS_PER_NODE"] = str(step.tasks_per_node)
    env.update(_topology(settings, step, place, master))
    env.update(RUNPACK_STEP=step.name, RUNPACK_PYTHON=sys.executable)
    env["RUNPACK_FINISHED"] = f"{layout.REPORTS}/{step.name}.finished"
    # A real scontrol, which a site may mount, would requeue the job behind its script's back.
    folders = [f"{layout.AGENT}/bin", env["PATH"]]
    env["PATH"] = ":".join(folders if settings["requeue_signal"] else reversed(folders))
    if settings["rehearsal_gpus"]:
        first = place.node_rank * settings["rehearsal_gpus"]
        visible = env.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(first + settings["rehearsal_gpus"])))
        env["CUDA_VISIBLE_DEVICES"] = ",".join(visible.split(",")[first:][: settings["rehearsal_gpus"]])
    if "CUDA_VISIBLE_DEVICES" in env:
        env["RUNPACK_GPUS"] = env["CUDA_VISIBLE_DEVICES"]
    return env


def for_rank(step: Step) -> dict[str, str]:
    """What a launcher gave this rank, with what launchers leave out or overwrite put right."""
    env = dict(os.environ)
    env.setdefault("LOCAL_RANK", "0")
    env.setdefault("RANK", "0")
    if step.launcher[:1] == ["deepspeed"]:  # it replaces Slurm's choice of GPUs with its slot numbers
        env.pop("CUDA_VISIBLE_DEVICES", None)
        if "RUNPACK_GPUS" in env:
            env["CUDA_VISIBLE_DEVICES"] = env["RUNPACK_GPUS"]
    return env


def _topology(settings: Any, step: Step, place: Place, master: Master) -> dict[str, str]:
    numbers = {"NNODES": step.nodes, "NODE_RANK": place.node_rank, "MASTER_PORT": master.port}
    numbers.update(GPUS_PER_NODE=settings["gpus_per_node"], PROCS_PER_NODE=step.processes_per_node)
    launcher = settings["launchers"][step.name]
    if launcher != "single":  # libraries take WORLD_SIZE as a sign that a launcher has started their ranks
        numbers.update(WORLD_SIZE=step.nodes * step.processes_per_node, LOCAL_WORLD_SIZE=step.processes_per_node)
    if launcher == "srun":
        numbers.update(RANK=step.task_number(place), LOCAL_RANK=place.local_task)
    return dict({name: str(number) for name, number in numbers.items()}, MASTER_ADDR=master.address)


def _gloo_interface(master: Master) -> dict[str, str]:
    """Gloo advertises whatever the host name resolves to, which on Debian is 127.0.1.1."""
    resolved = rendezvous.resolve(socket.gethostname())
    if resolved and not resolved.startswith("127."):
        return {}
    name = rendezvous.interfaces().get(master.own_address)
    return {"GLOO_SOCKET_IFNAME": name} if name else {}


def _overlay(env: dict[str, str], additions: dict[str, str], keep: tuple[str, ...]) -> None:
    """A search path is extended, so that the image's programs and the GPU driver stay in reach."""
    for name, value in additions.items():
        if name in keep:
            value = ":".join(dict.fromkeys(filter(None, f"{value}:{env.get(name, '')}".split(":"))))
        env[name] = value
