"""Refuses a DeepSpeed config whose batch sizes cannot fit the run, which DeepSpeed would do after the queue."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from runpack.base.errors import RunpackError
from runpack.base.regex import Regex

if TYPE_CHECKING:
    from runpack.recipe.frozen import Step

_KEYS = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
_MODEL_PARALLEL_KEYS = {"tensor_parallel", "pipeline", "sequence_parallel_size", "data_parallel_size"}
_MODEL_PARALLEL = Regex(r"--?([\w-]*(tensor|pipeline|model|sequence|pipe)[_-]parallel|[tp]p([_-]size)?(=|$))")


def json_files_named_by(step: Step) -> Iterator[str]:
    for word in (*step.launcher_options, *step.command, *step.env.values()):
        if word.endswith(".json"):
            yield word.partition("=")[2] if re.match(r"[\w.+-]+=", word) else word


def check(path: str, content: str, step: Step, world_size: int, uses_deepspeed: bool) -> None:
    """Refuse a file whose sizes do not fit. Without `uses_deepspeed`, the file or the command must show its use."""
    uses_deepspeed = uses_deepspeed or any(word.startswith("--deepspeed") for word in step.command)
    try:
        config = json.loads(content, strict=False)  # a value known only in the job leaves a control character
    except (ValueError, RecursionError):
        return
    if not isinstance(config, dict) or not (config.keys() & {_KEYS[1], "zero_optimization"} or uses_deepspeed):
        return
    total, micro, steps = (size if isinstance(size := config.get(key), int) else None for key in _KEYS)
    if total is None:
        return
    # With model parallelism, the ranks that share a batch are only a divisor of the world.
    split = config.keys() & _MODEL_PARALLEL_KEYS or any(_MODEL_PARALLEL.match(word) for word in step.command)
    for ranks in (n for n in range(1, world_size + 1) if world_size % n == 0) if split else [world_size]:
        product = (micro or 1) * (steps or 1) * ranks
        if total == product if micro and steps else total >= product and total % product == 0:
            return
    factors = [f"{key} {size}" for key, size in zip(_KEYS[1:], (micro, steps), strict=True) if size]
    raise RunpackError(
        f"{posixpath.basename(path)}: train_batch_size {total} is not {'' if micro and steps else 'a multiple of '}"
        f"{' x '.join([*factors, f'world size {world_size}'])} = {(micro or 1) * (steps or 1) * world_size}",
        "Change the run's shape, or let the config follow it under `configs`, with ${{ world_size }}. "
        'If the program splits the model over ranks, say so with "pipeline": {} in the config.',
    )
