"""Works out a job's billing: the weighted amount by which a cluster counts its use, and may limit it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from runpack.schedulers.slurm_limits import MEGABYTES


class Billing(NamedTuple):
    weights: str = ""  # a partition's TRESBillingWeights, such as CPU=1.0,Mem=0.25G,GRES/gpu=2
    flags: str = ""  # the cluster's PriorityFlags

    def of_node(self, cpus: int, memory: int, gpus: int, gpu_types: Iterable[str]) -> float:
        """For that much of one node, with `memory` in MB. Of several types of GPU, the dearest counts."""
        if not self.weights:
            return cpus
        of_node = [cpus * self._weight("cpu"), memory * self._weight("mem"), self._weight("node")]
        typed = max((self._weight(f"gres/gpu:{kind}") for kind in gpu_types), default=0)
        of_gpus = [gpus * self._weight("gres/gpu"), gpus * typed]
        flags = self.flags.split(",")
        if "MAX_TRES_GRES" in flags:
            return max(of_node) + sum(of_gpus)
        return max(of_node + of_gpus) if "MAX_TRES" in flags else sum(of_node + of_gpus)

    def _weight(self, name: str) -> float:
        """A unit after the number says what it is the price of."""
        found = re.search(rf"(?:^|,){re.escape(name)}=(\d*\.?\d+)([KMGTP]?)", self.weights, re.I)
        return float(found[1]) / MEGABYTES[found[2].upper()] if found else 0
