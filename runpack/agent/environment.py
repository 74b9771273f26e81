"""The variables that mean the same in all of the agent's roles."""

from __future__ import annotations

import re

BACKGROUND = ".background"  # below a node's tmp: a folder for each such step, which no other step's results depend on
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
GPU_CHOICE = re.compile(r"(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK")
NODE_CACHES = {
    "TORCH_EXTENSIONS_DIR": "torch-extensions",
    "TORCHINDUCTOR_CACHE_DIR": "torch-inductor",
    "TRITON_CACHE_DIR": "triton",
    "CUDA_CACHE_PATH": "cuda",
    "MIOPEN_USER_DB_PATH": "miopen",
    "MIOPEN_CUSTOM_CACHE_DIR": "miopen",
}


# Or the order of a set, which libraries such as peft write to their configs, would differ in each reproduction.
FIXED_HASHES = {"PYTHONHASHSEED": "0"}


def node_caches(tmp: str) -> dict[str, str]:
    return {name: f"{tmp}/cache/{folder}" for name, folder in NODE_CACHES.items()}


def choice_of_gpus(chosen: dict[str, str]) -> dict[str, str]:
    """The user's beats Slurm's, as it does before a command in a plain job."""
    return {name: value for name, value in chosen.items() if GPU_CHOICE.fullmatch(name)}


def overlay(env: dict[str, str], additions: dict[str, str]) -> None:
    """Set variables, but extend a search path, so that the image's programs and the GPU driver stay in reach."""
    for name, value in additions.items():
        if name in _SEARCH_PATHS:
            value = ":".join(dict.fromkeys(filter(None, f"{value}:{env.get(name, '')}".split(":"))))
        env[name] = value
