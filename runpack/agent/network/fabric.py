"""Finds the networks of this machine that are faster than TCP."""

from __future__ import annotations

import glob
import os

SLINGSHOT, EFA, INFINIBAND, ROCE = "Slingshot", "EFA", "InfiniBand", "RoCE"
BY_PLUGIN = (SLINGSHOT, EFA)  # NCCL reaches these only through libfabric, and the others through libibverbs
_AMAZON = "0x1d0f"  # as a PCI vendor


def fast_networks(root: str = "") -> list[str]:
    """Those that have a port up, with the ones that need a plug-in first."""
    top, found = glob.escape(root), set()
    if glob.glob(f"{top}/sys/class/cxi/cxi*") or glob.glob(f"{top}/dev/cxi[0-9]*"):
        found.add(SLINGSHOT)
    for port in glob.glob(f"{top}/sys/class/infiniband/*/ports/*"):
        vendor = _read(f"{os.path.dirname(os.path.dirname(port))}/device/vendor")  # RDMA in software has none
        if vendor and _read(f"{port}/state").endswith(": ACTIVE"):
            found.add(EFA if vendor == _AMAZON else ROCE if _read(f"{port}/link_layer") == "Ethernet" else INFINIBAND)
    return [name for name in (SLINGSHOT, EFA, INFINIBAND, ROCE) if name in found]


def remedy(network: str) -> str:
    """What NCCL needs in order to use it."""
    if network in BY_PLUGIN:
        return "Load the site's module of aws-ofi-nccl (for AMD, aws-ofi-rccl) before `run`, or in a site's `setup`."
    return "The image needs libibverbs (rdma-core), and NCCL_IB_DISABLE, NCCL_IB_HCA and NCCL_NET must allow it."


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""
