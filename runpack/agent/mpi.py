"""What the processes of an MPI program need in order to form one world, and whether they have."""

from __future__ import annotations

import os
import stat
from typing import Mapping

from .task_group import TaskGroup

LAUNCHED = "RUNPACK_MPI"  # the launcher `mpi` sets it
CHECK = "RUNPACK_MPI_CHECK"  # a user sets it to 0 where separate worlds are meant
_OF_PMI = ("PMI_", "PMIX_")
_WHOLE_MAP = ["0", "0", "4294967295"]
# Each of these transports reads another process's memory or descriptors.
_WITHOUT_PEER_ACCESS = {
    "UCX_TLS": "^cma",
    "UCX_POSIX_USE_PROC_LINK": "n",
    "MPIR_CVAR_CH4_CMA_ENABLE": "0",
    "FI_SHM_DISABLE_CMA": "1",
    "OMPI_MCA_smsc": "^cma",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
}


def descriptors(env: Mapping[str, str]) -> tuple[int, ...]:
    """Those of this process that a program with these variables must inherit: the socket of PMI-1 or PMI-2."""
    try:
        number = int(env["PMI_FD"])
        return (number,) if stat.S_ISSOCK(os.fstat(number).st_mode) else ()
    except (KeyError, ValueError, OverflowError, OSError):
        return ()


def defaults(own: Mapping[str, str]) -> dict[str, str]:
    """The settings that MPI needs in a container. `own` holds the variables that srun gave the task."""
    has_pmix = "PMIX_NAMESPACE" in own
    env: dict[str, str] = {}
    if has_pmix:  # both would be in Slurm's own folders, which the container lacks
        env.update(PMIX_MCA_gds="hash", OMPI_MCA_orte_top_session_dir=f"/tmp/ompi.{own['PMIX_NAMESPACE']}")
    # A process cannot reach into another user namespace, and each task has its own.
    if (has_pmix or "PMI_FD" in own) and _has_user_namespace():
        env.update(_WITHOUT_PEER_ACCESS)
    return env


def fit_for_container(env: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """A node's settings, less the transports that work on the host and fail in a container."""
    needed = defaults(own)
    kept = {name: value for name, value in env.items() if name not in needed}
    transports = env.get("UCX_TLS", "all")
    if "UCX_TLS" in needed and transports.startswith("^"):
        kept["UCX_TLS"] = f"{transports},cma"
    elif "UCX_TLS" in needed and transports != "all":
        allowed = ("mm" if name in ("sm", "shm") else name for name in transports.split(",") if name != "cma")
        kept["UCX_TLS"] = ",".join(allowed)
    return kept


def as_from_mpirun(group: TaskGroup, rank: int, local_rank: int) -> dict[str, str]:
    """The variables by which mpirun tells a process its place. Programs choose their GPU by them, and srun has none."""
    size, local_size = group.nodes * group.procs_per_node, group.procs_per_node
    place = {"RANK": rank, "SIZE": size, "LOCAL_RANK": local_rank, "LOCAL_SIZE": local_size, "NODE_RANK": local_rank}
    numbers = {f"OMPI_COMM_WORLD_{name}": number for name, number in place.items()}
    numbers.update(MPI_LOCALRANKID=local_rank, MPI_LOCALNRANKS=local_size)
    return {name: str(number) for name, number in numbers.items()}


def rank_from_mpirun(env: Mapping[str, str]) -> str:
    return env.get("OMPI_COMM_WORLD_RANK") or env.get("PMI_RANK") or env.get("PMIX_RANK") or "0"


def without_pmi(env: Mapping[str, str]) -> dict[str, str]:
    """For the several ranks below one task, which would all claim that task's place, and hang."""
    return {name: value for name, value in env.items() if not name.startswith(_OF_PMI)}


def interface(env: Mapping[str, str]) -> str | None:
    """What a task was started with, as srun's --mpi calls it."""
    return "pmix" if "PMIX_NAMESPACE" in env else "pmi2" if "PMI_FD" in env else None


def dies_with_program(env: Mapping[str, str]) -> bool:
    """Whether Slurm kills the step, agents and all, moments after a rank ends without MPI_Finalize."""
    return interface(env) == "pmix"


def _has_user_namespace() -> bool:
    try:
        with open("/proc/self/uid_map") as file:
            return file.read().split() != _WHOLE_MAP
    except OSError:
        return False
