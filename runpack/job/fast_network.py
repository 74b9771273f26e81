"""Foresees that NCCL will have nothing with which to use the cluster's fast network. The job tells for certain."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Mapping
from pathlib import Path

from runpack.agent.network import fabric
from runpack.job.plan.plan import Plan

_LINKER_CACHE = Path("/etc/ld.so.cache")


def problem(plan: Plan) -> str | None:
    site, image = plan.request.site, plan.request.manifest.image
    here = fabric.fast_networks()
    by_plugin = [name for name in here if name in fabric.BY_PLUGIN]
    by_verbs = [name for name in here if name not in by_plugin and site.infiniband is not False]
    if by_plugin and not (by_verbs and image.has_verbs):
        settings = [os.environ, image.env, plan.request.flags.env, *(step.env for step in plan.rendered.steps)]
        # Set-up lines and a launch script may load a module in the job.
        if site.setup or plan.script or any(map(_lead_to_plugin, settings)) or _is_plugin_installed():
            return None
        return (
            f"NCCL needs a plug-in for {by_plugin[0]}, and neither this shell nor the site has one. Unless the image "
            f"does, it will use TCP, many times slower. {fabric.remedy(by_plugin[0])}"
        )
    if (by_verbs or site.infiniband) and not image.has_verbs:
        return (
            f"the image has no libibverbs, so NCCL will use TCP in place of {[*by_verbs, fabric.INFINIBAND][0]}, "
            "many times slower. Build on a node that has rdma-core, or add it to the image."
        )
    return None


def _lead_to_plugin(env: Mapping[str, str]) -> bool:
    folders = filter(os.path.isabs, env.get("LD_LIBRARY_PATH", "").split(":"))
    is_named = env.get("NCCL_NET_PLUGIN", "").endswith(".so")
    return is_named or any(glob.glob(f"{glob.escape(folder)}/lib[nr]ccl-net*.so") for folder in folders)


def _is_plugin_installed() -> bool:
    with contextlib.suppress(OSError):
        return b"ccl-net" in _LINKER_CACHE.read_bytes()
    return False
