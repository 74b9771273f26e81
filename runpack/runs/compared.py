"""Which of a run's files and metrics a verdict rests on."""

from __future__ import annotations

import re

from runpack.recipe.frozen import Recipe
from runpack.recipe.patterns import Patterns

_ALWAYS_DIFFERENT = Patterns(
    "*.log *.log.[0-9]* log.txt log_rank*.txt **/logs/**/*.txt **/logs/**/*.out **/logs/**/*.err slurm-*.out nohup.out "
    "events.out.tfevents.* wandb/ mlruns/ .aim/ .neptune/ .hydra/ .cache/ *.lock *.pid *.pyc *.pt.trace.json* "
    "training_args.bin .deepspeed_env .nfs*".split()
)
_CLOCK_METRIC = re.compile(
    r"(?:^|[\W_])(?:time|runtime|walltime|timestamp|elapsed|duration|seconds|secs?|ms|throughput|eta)$"
    r"|per[\W_]sec(?:ond)?\b|(?:^|\.)(?:time|elapsed)[_/]",
    re.IGNORECASE,
)
# Dates, times and Slurm's job id, as Hydra and Lightning put them into the names of folders.
_CLOCK_IN_NAME = re.compile(
    r"(?<!\d)(?:20\d\d-\d\d-\d\d|\d\d[-:]\d\d[-:]\d\d|20\d{6}[-_T]?\d{6})(?!\d)|(?<=/version_)\d+"
)


class Selection:
    """Files are named like output/model.pt, work/ROOT/model.pt or paths/NAME/model.pt."""

    def __init__(self, recipe: Recipe) -> None:
        self._include = Patterns(recipe.compare.include, "`compare`") if recipe.compare.include else None
        self._exclude = Patterns(recipe.compare.exclude, "`compare` or --ignore")

    def has(self, name: str) -> bool:
        chosen = _matches(self._include, name) if self._include else not _matches(_ALWAYS_DIFFERENT, name)
        return chosen and not self.excludes(name)

    def excludes(self, name: str) -> bool:
        return _matches(self._exclude, name)


def is_about_the_clock(metric: str, recipe: Recipe) -> bool:
    return metric not in recipe.metrics and bool(_CLOCK_METRIC.search(metric))


def timeless(name: str, run_id: str) -> str:
    """A file's name without what any two runs differ in."""
    return _CLOCK_IN_NAME.sub("*", name.replace(run_id, "*"))


def _matches(patterns: Patterns, name: str) -> bool:
    """A pattern may start at the run's top, or at the folder that the program wrote to."""
    inner = name.split("/", 1 if name.startswith("output/") else 2)[-1]
    return patterns.match(inner) or patterns.match(name)
