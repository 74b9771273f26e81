"""A run's metrics as curves: the numbers that the recipe's patterns find in the logs, and output/metrics.json."""

from __future__ import annotations

import contextlib
import json
import math
import re
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import PlainSerializer

from runpack.bundle.manifest import FORMAT, parse_saved
from runpack.errors import RunpackError
from runpack.model import Model
from runpack.recipe.frozen import Recipe
from runpack.runs import logs
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder

Curves = dict[str, list[float]]

METRICS_FILE = "metrics.json"

_MAX_BYTES = 16 << 20  # of that file, and of one line of a log
_SECONDS_A_LINE = 3
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_PUNCTUATION = ",;:|%()[]{}'\" "


def json_safe(value: float) -> float | str:
    """JSON has no nan and no inf."""
    return value if math.isfinite(value) else str(value)


class Reading(NamedTuple):
    name: str
    value: float
    line: str


def read_curves(run: Run, recipe: Recipe) -> Curves:
    """Works on a running job too. A pattern that has found something wins over a key of the same name."""
    return from_file(run.output / METRICS_FILE) | from_logs(run.folder, recipe)


def from_logs(folder: RunFolder, recipe: Recipe, whole_lines: bool = False) -> Curves:
    curves: Curves = {}
    for reading in readings(folder, recipe, whole_lines):
        curves.setdefault(reading.name, []).append(reading.value)
    return curves


def readings(folder: RunFolder, recipe: Recipe, whole_lines: bool = False) -> Iterator[Reading]:
    """Of each step, the lowest rank that prints a metric speaks for it, since ranks interleave by chance."""
    patterns = {name: re.compile(metric.pattern) for name, metric in recipe.metrics.items() if metric.pattern}
    heard: set[tuple[str, str]] = set()
    for log in logs.rank_logs(folder, [step.name for step in recipe.steps]):
        wanted = {name: pattern for name, pattern in patterns.items() if (log.step, name) not in heard}
        for reading in _matches(log.path, wanted, whole_lines):
            heard.add((log.step, reading.name))
            yield reading


def from_file(path: Path) -> Curves:
    """A number is a curve of one value. Nested keys are joined by dots."""
    with contextlib.suppress(OSError, ValueError, OverflowError, RecursionError):  # it may be half written
        if path.is_file() and not path.is_symlink() and path.stat().st_size <= _MAX_BYTES:
            curves: Curves = {}
            for name, value in _numbers(json.loads(path.read_bytes()), ""):
                curves.setdefault(name.encode(errors="replace").decode() or "metrics", []).append(value)
            return curves
    return {}


class SavedCurves(Model):
    format: int = FORMAT
    curves: dict[str, list[Annotated[float, PlainSerializer(json_safe)]]] = {}


def read_saved(folder: RunFolder) -> Curves | None:
    file = folder.curves
    return parse_saved(SavedCurves, file.read_bytes(), str(file)).curves if file.is_file() else None


def last_values(curves: Mapping[str, list[float]]) -> dict[str, float | str]:
    return {name: json_safe(curve[-1]) for name, curve in curves.items() if curve}


def _matches(log: Path, patterns: Mapping[str, re.Pattern[str]], whole_lines: bool) -> Iterator[Reading]:
    if not patterns:
        return
    with log.open(errors="replace", encoding="utf-8", newline="\n") as stream, _patience(log) as allow:
        while (line := stream.readline(_MAX_BYTES)) and (line.endswith("\n") or not whole_lines):
            allow()
            # How often a progress bar is redrawn depends on the clock, so only its last state counts.
            shown = _COLOUR.sub("", line.rstrip("\r\n").rpartition("\r")[2])
            for name, pattern in patterns.items():
                for text in pattern.findall(shown):
                    with contextlib.suppress(ValueError):
                        yield Reading(name, float(text.strip(_PUNCTUATION).rstrip(".")), shown)


@contextlib.contextmanager
def _patience(log: Path) -> Iterator[Callable[[], object]]:
    """A pattern can take years over one line. Each call of the yielded function grants some seconds of CPU."""

    def give_up(*_: object) -> None:
        raise RunpackError(f"a pattern under `metrics` takes too long on a line of {log}", "Make it simpler.")

    if threading.current_thread() is not threading.main_thread():  # the only one that gets signals
        yield lambda: None
        return
    previous = signal.signal(signal.SIGVTALRM, give_up)
    try:
        yield lambda: signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS_A_LINE)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def _numbers(value: Any, name: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _numbers(item, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for item in value:
            yield from _numbers(item, name)
    elif isinstance(value, int | float):
        yield name, float(value)
