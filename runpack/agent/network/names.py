"""Which variables describe a machine's network. The job script gets these patterns too, so they are also POSIX ones."""

from __future__ import annotations

import re

OF_THE_NETWORK = (
    "(NCCL|RCCL|TORCH_NCCL|MSCCL|CCL|GLOO|NVSHMEM|FI|OFI|CXI|UCX|UCC|SHARP_COLL|HCOLL|PSM[23]|MLX5|IBV|RDMAV|MPICH_OFI"
    "|I_MPI_OFI)_[A-Za-z0-9_]+|OMPI_MCA_(btl|mtl|pml|osc)[A-Za-z0-9_]*|I_MPI_FABRICS|TP_SOCKET_IFNAME"
    "|HSA_FORCE_FINE_GRAIN_PCIE"
)
# Where the host has a library installed, which says nothing of the frozen one, and the address of another job.
OF_SOMETHING_ELSE = (
    "[A-Z0-9]+_(HOME|ROOT|PREFIX|PATH|VERSION|DIR|(ROOT|INSTALL|LIB|LIBRARY|INC|INCLUDE)(_?DIR|_?PATH)?)|NCCL_COMM_ID"
)
SECRET = ".*_(TOKEN|SECRET|PASS|PASSWORD|PASSWD|CREDENTIALS?|AUTH)(_.*)?|.*_KEYS?"
NAMES_A_PLUGIN = "[NR]CCL_[A-Z]+_PLUGIN"
NAMES_A_FILE = "NCCL_(TOPO|GRAPH)_FILE"
PROVIDERS = "FI_PROVIDER_PATH"


def is_of_the_network(name: str) -> bool:
    return bool(re.fullmatch(OF_THE_NETWORK, name)) and not re.fullmatch(f"{OF_SOMETHING_ELSE}|{SECRET}", name)
