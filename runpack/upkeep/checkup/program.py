"""The program that `doctor --job` freezes and runs. Each rank writes what it found to a file.

It runs on the user's Python, which may be as old as 3.7, and may have no torch.
"""

from __future__ import annotations

import datetime
import importlib
import importlib.util
import json
import os
import socket
import time
from typing import Any

_PATIENCE = datetime.timedelta(seconds=120)
_ELEMENTS = {"nccl": 1 << 26, "gloo": 1 << 22}  # of four bytes: enough for the link's speed to outweigh its delay
_ROUNDS = 5


def all_reduce(found: dict[str, Any]) -> None:
    torch, dist = importlib.import_module("torch"), importlib.import_module("torch.distributed")
    has_gpus = int(os.environ["GPUS_PER_NODE"]) > 0 and torch.cuda.is_available()
    backend = found["backend"] = "nccl" if has_gpus else "gloo"
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if has_gpus else torch.device("cpu")
    if has_gpus:
        torch.cuda.set_device(device)
    dist.init_process_group(backend, timeout=_PATIENCE)
    found["world_size"] = dist.get_world_size()

    values = torch.full((_ELEMENTS[backend],), dist.get_rank() + 1.0, device=device)
    dist.all_reduce(values)
    found["sums"] = [values.min().item(), values.max().item()]

    dist.all_reduce(values.zero_())  # so that all ranks start the clock together
    values[0].item()  # waits for the GPU
    began = time.perf_counter()
    for _ in range(_ROUNDS):
        dist.all_reduce(values)
    values[0].item()
    found.update(bytes=values.numel() * values.element_size(), seconds=(time.perf_counter() - began) / _ROUNDS)
    dist.destroy_process_group()


def main() -> None:
    found: dict[str, Any] = {"rank": int(os.environ["RANK"]), "host": socket.gethostname()}
    try:
        if importlib.util.find_spec("torch"):
            all_reduce(found)
    finally:
        with open(os.path.join(os.environ["RUNPACK_OUTPUT"], f"rank-{found['rank']}.json"), "w") as file:
            json.dump(found, file)


if __name__ == "__main__":
    main()
