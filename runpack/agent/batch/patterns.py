"""Slurm's patterns for file names, such as `%x-%4j.out`."""

from __future__ import annotations

import os
import re
from typing import Callable, Mapping

NO_ARRAY_TASK = "4294967294"
_FIELD = re.compile(r"%(\d*)([AaJjNnstux%])")


def expand(pattern: str, field: Callable[[str, int], str], text: Callable[[str], str] = str) -> str:
    """`field` gets each letter with its width, and `text` all that stands between them."""
    if "\\" in pattern:
        return text(pattern.replace("\\", ""))
    parts = _FIELD.split(pattern)
    filled = [text(parts[0])]
    for width, letter, after in zip(parts[1::3], parts[2::3], parts[3::3]):
        digits = 0 if letter in "Nux" else min(int(width[:9] or 0), 10)
        filled += [text("%") if letter == "%" else field(letter, digits), text(after)]
    return "".join(filled)


def letters_in(pattern: str) -> set[str]:
    return set(expand(pattern, lambda letter, _width: letter, lambda _text: ""))


def file_name(pattern: str, variables: Mapping[str, str]) -> str:
    """For the task or script that has these variables."""
    job, step = variables.get("SLURM_JOB_ID", ""), variables.get("SLURM_STEP_ID")
    values = {
        "A": variables.get("SLURM_ARRAY_JOB_ID", job),
        "a": variables.get("SLURM_ARRAY_TASK_ID", NO_ARRAY_TASK),
        "J": job,
        "j": job,
        "N": variables.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0],
        "n": variables.get("SLURM_NODEID", "0"),
        "s": step or "batch",
        "t": variables.get("SLURM_PROCID", "0"),
        "u": variables.get("SLURM_JOB_USER", ""),
        "x": variables.get("SLURM_JOB_NAME", ""),
    }
    return expand(
        pattern, lambda letter, width: values[letter].zfill(width) + f".{step}" * bool(letter == "J" and step)
    )
