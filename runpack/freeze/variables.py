"""What a build makes of the shell's variables. None reaches a run unless it is in the recipe."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from runpack.credentials.names import looks_secret

# These describe the experiment rather than the machine, so a command typed in this shell means them.
_PART_OF_THE_EXPERIMENT = re.compile(
    r"WANDB_(MODE|PROJECT|ENTITY|NAME|TAGS|RUN_GROUP|JOB_TYPE|DISABLED)|(HF_HUB|HF_DATASETS|TRANSFORMERS)_OFFLINE"
    r"|TOKENIZERS_PARALLELISM|PYTHONHASHSEED|CUBLAS_WORKSPACE_CONFIG|PYTORCH(_CUDA)?_ALLOC_CONF"
    r"|CUDA_DEVICE_MAX_CONNECTIONS|DS_ACCELERATOR|HYDRA_FULL_ERROR"
)
_LOOKS_RELEVANT = re.compile(
    r"(NCCL|GLOO|UCX|FI|CUDA|CUDNN|TORCH|PYTORCH|TRITON|OMP|MKL|HF|HUGGING_?FACE|TRANSFORMERS|WANDB|MLFLOW"
    r"|COMET|NEPTUNE|ACCELERATE|DS|DEEPSPEED|PL|XLA|JAX|TF|AWS)_\w+|PYTHON\w+|LD_PRELOAD"
)
_FINDS_THE_CACHE = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE")


def implied_by_shell(shell: Mapping[str, str]) -> dict[str, str]:
    return {name: shell[name] for name in sorted(shell) if _PART_OF_THE_EXPERIMENT.fullmatch(name)}


def verdicts(shell: Mapping[str, str], env: Mapping[str, str], secrets: Collection[str]) -> dict[str, list[str]]:
    """The shell's variables that look as if they matter, by what became of them."""
    grouped: dict[str, list[str]] = {}
    for name in sorted(shell):
        if _LOOKS_RELEVANT.fullmatch(name) or _PART_OF_THE_EXPERIMENT.fullmatch(name):
            grouped.setdefault(_verdict(name, shell[name], env, secrets), []).append(name)
    return grouped


def _verdict(name: str, value: str, env: Mapping[str, str], secrets: Collection[str]) -> str:
    if name in secrets:
        return "passed as secrets when the bundle is run"
    if name in env:
        return "frozen" if env[name] == value or name == "PYTHONPATH" else "replaced by the recipe's value"
    if looks_secret(name, value):
        return "left out; to pass one, use --secret NAME or the recipe's secrets"
    if name in _FINDS_THE_CACHE:
        return "left out; a run mounts the Hugging Face cache of whoever starts it"
    return "left out; to keep one, use --env NAME=VALUE, the recipe's env or a site's"
