"""A run's metrics as curves: the numbers that the recipe's patterns find in the logs, and output/metrics.json."""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from runpack.recipe.frozen import Recipe
from runpack.runs import logs
from runpack.runs.folder import RunFolder

Curves = dict[str, list[float]]

METRICS_FILE = "metrics.json"

_MAX_BYTES = 16 << 20  # of that file, and of one line of a log
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_PUNCTUATION = ",;:|%()[]{}'\" "


def read_curves(folder: RunFolder, recipe: Recipe) -> Curves:
    """Works on a running job too. A pattern that has found something wins over a key of the same name."""
    return from_file(folder.output / METRICS_FILE) | from_logs(folder, recipe)


def from_logs(folder: RunFolder, recipe: Recipe, whole_lines: bool = False) -> Curves:
    """Of each step, the lowest rank that prints a metric speaks for it, since ranks interleave by chance."""
    patterns = {name: re.compile(metric.pattern) for name, metric in recipe.metrics.items() if metric.pattern}
    curves: Curves = {}
    heard: set[tuple[str, str]] = set()
    for log in logs.rank_logs(folder, [step.name for step in recipe.steps]):
        wanted = {name: pattern for name, pattern in patterns.items() if (log.step, name) not in heard}
        for name, value in _matches(log.path, wanted, whole_lines):
            heard.add((log.step, name))
            curves.setdefault(name, []).append(value)
    return curves


def from_file(path: Path) -> Curves:
    """A number is a curve of one value. Nested keys are joined by dots."""
    with contextlib.suppress(OSError, ValueError, OverflowError, RecursionError):  # it may be half written
        if path.is_file() and not path.is_symlink() and path.stat().st_size <= _MAX_BYTES:
            curves: Curves = {}
            for name, value in _numbers(json.loads(path.read_bytes()), ""):
                curves.setdefault(name or "metrics", []).append(value)
            return curves
    return {}


def last_values(curves: Mapping[str, list[float]]) -> dict[str, float | str]:
    return {name: json_safe(curve[-1]) for name, curve in curves.items() if curve}


def json_safe(value: float) -> float | str:
    """JSON has no nan and no inf."""
    return value if math.isfinite(value) else str(value)


def _matches(log: Path, patterns: Mapping[str, re.Pattern[str]], whole_lines: bool) -> Iterator[tuple[str, float]]:
    if not patterns:
        return
    with log.open(errors="replace", encoding="utf-8", newline="\n") as stream:
        while (line := stream.readline(_MAX_BYTES)) and (line.endswith("\n") or not whole_lines):
            # How often a progress bar is redrawn depends on the clock, so only its last state counts.
            shown = _COLOUR.sub("", line.rstrip("\r\n").rpartition("\r")[2])
            for name, pattern in patterns.items():
                for text in pattern.findall(shown):
                    with contextlib.suppress(ValueError):
                        yield name, float(text.strip(_PUNCTUATION).rstrip("."))


def _numbers(value: Any, name: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _numbers(item, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for item in value:
            yield from _numbers(item, name)
    elif isinstance(value, int | float):
        yield name, float(value)
