"""torchrun, and torch.distributed.launch before it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from runpack.agent.layout import RANK_PROGRAM
from runpack.launchers.dialect import LauncherDialect, LaunchLine
from runpack.launchers.launcher import (
    MASTER_ADDR,
    MASTER_PORT,
    NODE_RANK,
    LaunchContext,
    Launcher,
    LaunchSpec,
    has_at_least,
)

if TYPE_CHECKING:
    from runpack.bundle.image import Image

_OLD_MODULE = "torch.distributed.launch"


class Torchrun(Launcher):
    entry_points = ("torchrun", "torch.distributed.run", _OLD_MODULE)
    process_pattern = r"torchrun|torch\.distributed\.(run|launch)"
    dialect = LauncherDialect(
        switches="standalone run_path use_env virtual_local_rank",
        topology={"nnodes": "nodes", "nnode": "nodes", "nproc_per_node": "procs_per_node", "nproc": "procs_per_node"},
        plumbing="node_rank master_addr master_port rdzv_backend rdzv_endpoint rdzv_id local_addr "
        "standalone run_path use_env",
    )

    def parse(self, name: str, entry_point: str, words: Sequence[str]) -> LaunchLine:
        dialect = replace(self.dialect, no_local_rank="use_env") if entry_point == _OLD_MODULE else self.dialect
        return dialect.parse(name, words)

    def launch(self, context: LaunchContext) -> LaunchSpec:
        return with_options(context, context.step.launcher_options)

    def local_rank_flag(self, image: Image) -> str:
        return "--local-rank" if has_at_least(image, "torch", "2.0.0.dev0") else "--local_rank"


def with_options(context: LaunchContext, options: Sequence[str]) -> LaunchSpec:
    """Start the ranks by the torchrun that the image has."""
    torch = context.image.torch
    if not torch:
        raise context.not_installed("torch")
    # Static rendezvous and underscores, because every release understands them and advertises no name.
    module = ["torch.distributed.run"] if torch.has_torchrun else [_OLD_MODULE, "--use_env"]
    return LaunchSpec(
        (
            *(["torchrun"] if "torchrun" in context.image.programs else ["python", "-m", *module]),
            f"--nnodes={context.shape.nodes}",
            f"--nproc_per_node={context.shape.procs_per_node}",
            f"--node_rank={NODE_RANK}",
            f"--master_addr={MASTER_ADDR}",
            f"--master_port={MASTER_PORT}",
            *options,
            *("--no_python", RANK_PROGRAM),
        )
    )
