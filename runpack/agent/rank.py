"""The role of one rank below a launcher."""

from __future__ import annotations

import json
import os

from . import mpi
from .environment import overlay
from .job import fill
from .supervisor import Supervisor
from .task_group import JobSpec, TaskGroup


def run(job: JobSpec, group: TaskGroup, arguments: list[str]) -> int:
    """Run one rank. With arguments, a torchrun in the user's own wrapper has called this as its PYTHON_EXEC."""
    env = _variables(group)
    late = dict(json.loads(env["RUNPACK_LATE"]), rank=env["RANK"], local_rank=env["LOCAL_RANK"])
    env.pop("PYTHON_EXEC", None)
    argv = ["python", *arguments] if arguments else [fill(word, late) for word in group.command]
    job = job._replace(requeue_signal=None) if group.service else job
    return Supervisor(job, group.name, int(env["RANK"]), is_task=False).run(argv, env)


def _variables(group: TaskGroup) -> dict[str, str]:
    """What a launcher gave this rank, with what launchers leave out or overwrite put right."""
    env = dict(os.environ)
    env.pop("RUNPACK_HELPER", None)  # it keeps this process out of the watcher's notes
    if mpi.LAUNCHED in env and group.launcher:  # mpiexec, on one node
        env = _below_mpiexec(group, env)
    elif group.procs_per_node > 1 or mpi.interface(env) == "pmi2":  # whose socket the launcher has closed
        env = mpi.without_pmi(env)
    env.setdefault("LOCAL_RANK", "0")
    env.setdefault("RANK", "0")
    if group.traits.replaces_visible_gpus:
        env.pop("CUDA_VISIBLE_DEVICES", None)
        if "RUNPACK_GPUS" in env:
            env["CUDA_VISIBLE_DEVICES"] = env["RUNPACK_GPUS"]
    return env


def _below_mpiexec(group: TaskGroup, env: dict[str, str]) -> dict[str, str]:
    """What the rank would have had as a task of srun, where a recipe's variable may hold the rank."""
    rank = mpi.rank_from_mpirun(env)
    late = dict(json.loads(env["RUNPACK_LATE"]), rank=rank, local_rank=rank)
    filled = {name: fill(value, late) for name, value in group.variables.items() if "rank}" in value}
    overlay(env, filled)
    return dict(env, RANK=rank, LOCAL_RANK=rank, **mpi.as_from_mpirun(group, int(rank), int(rank)))
