"""What JAX needs where Slurm's tasks are its processes. It reads their number and ranks from Slurm's variables."""

from __future__ import annotations

from runpack.launchers.launcher import MASTER_ADDR, MASTER_PORT, LaunchContext


def variables(context: LaunchContext, tasks_per_node: int) -> dict[str, str]:
    if "jax" not in context.image.packages:
        return {}
    # Its own choice of port comes from the job's id, which the runs in one allocation share.
    env = {"JAX_COORDINATOR_ADDRESS": f"{MASTER_ADDR}:{MASTER_PORT}"}
    gpus = context.shape.gpus_per_node
    if gpus and tasks_per_node == 1:  # left alone, it takes one GPU for each task
        env["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(gpus)))
    return env
