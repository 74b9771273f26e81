"""DeepSpeed's own launcher, with no ssh."""

from __future__ import annotations

from runpack.agent.layout import RANK_PROGRAM
from runpack.launchers import torchrun
from runpack.launchers.dialect import LauncherDialect
from runpack.launchers.launcher import (
    MASTER_ADDR,
    MASTER_PORT,
    NODE_RANK,
    LaunchContext,
    Launcher,
    LaunchSpec,
    has_at_least,
)

_HOSTFILE = "deepspeed.hosts"


def _included_slots(selection: str) -> dict[str, str]:
    """The counts in `--include localhost:0,1`, which is how people ask for two processes."""
    counts = [len(host.split(":")[1].split(",")) if ":" in host else 0 for host in selection.split("@")]
    if len(set(counts)) > 1:
        raise ValueError("deepspeed's --include gives the nodes different numbers of GPUs, which Slurm cannot")
    return {"nodes": str(len(counts))} | ({"procs_per_node": str(counts[0])} if counts[0] else {})


class DeepSpeed(Launcher):
    entry_points = ("deepspeed", "deepspeed.launcher.runner")
    process_pattern = r"deepspeed|deepspeed\.launcher\.\w+"
    passes_local_rank = True
    implies_deepspeed = True
    dialect = LauncherDialect(
        switches="q quiet no_local_rank no_ssh no_ssh_check force_multi save_pid bind_cores_to_rank elastic_training",
        topology={
            "num_nodes": "nodes",
            "num_gpus": "procs_per_node",
            "num_accelerators": "procs_per_node",
            "i": _included_slots,
            "include": _included_slots,
        },
        plumbing="H hostfile node_rank master_addr master_port launcher launcher_args ssh_port no_ssh "
        "no_ssh_check force_multi no_local_rank",
        refused="e exclude autotuning",
        no_local_rank="no_local_rank",
    )

    def launch(self, context: LaunchContext) -> LaunchSpec:
        if "deepspeed" not in context.image.packages:
            raise context.not_installed("deepspeed")
        if not has_at_least(context.image, "deepspeed", "0.14.5"):  # the first with --no_ssh
            return torchrun.with_options(context, ())
        shape = context.shape
        hostfile = f"{_HOSTFILE}-{shape.nodes}"  # steps may differ in their nodes
        return LaunchSpec(
            argv=(
                "deepspeed",
                "--no_ssh",
                f"--hostfile={context.config_folder}/{hostfile}",
                f"--node_rank={NODE_RANK}",
                f"--master_addr={MASTER_ADDR}",
                f"--master_port={MASTER_PORT}",
                *context.step.launcher_options,
                *("--no_local_rank", "--no_python", RANK_PROGRAM),
            ),
            # Without ssh the file only counts nodes and slots, so its names need not be real.
            configs={hostfile: "".join(f"node{n} slots={shape.procs_per_node}\n" for n in range(shape.nodes))},
            replaces_visible_gpus=True,  # with its slot numbers
        )
