"""Which of a run's files a verdict rests on."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from runpack.base.regex import Regex
from runpack.recipe.patterns import Patterns
from runpack.runs.results.clocks import Occasion

if TYPE_CHECKING:
    from runpack.recipe.frozen import Recipe

# These are read as the program's output is, without their clocks.
_LOGS = (
    "*.log *.log.[0-9]* log.txt log_rank*.txt **/logs/**/*.txt **/logs/**/*.out **/logs/**/*.err slurm-*.out nohup.out "
    "events.out.tfevents.*"
)
_BOOKKEEPING = (
    "wandb/ mlruns/ .aim/ .neptune/ .hydra/ .cache/ *.lock *.pid *.pyc *.pt.trace.json* training_args.bin "
    ".deepspeed_env .nfs*"
)
# Dates, times, hosts and Slurm's job id, as Hydra, Lightning and TensorBoard put them into names.
_CLOCK_IN_NAME = Regex(
    r"(?<=\.tfevents\.).*?(?=(?:\.\d{1,2})?$)|(?<![^/])[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_[^/]*"
    r"|(?<!\d)(?:20\d{6}[-_T]?\d{4}(?:\d\d)?|20\d\d([-_])\d\d\1\d\d|\d\d([-:_])\d\d\2\d\d|1[5-9]\d{8}(?:\.\d+)?)(?!\d)"
    r"|(?<=/version_)\d+"
)


class ComparedFiles:
    """Files are named like output/model.pt, work/ROOT/model.pt or paths/NAME/model.pt."""

    def __init__(self, recipe: Recipe) -> None:
        self._include = Patterns(recipe.compare.include, "`compare`") if recipe.compare.include else None
        self._exclude = Patterns(recipe.compare.exclude, "`compare` or --ignore")

    def has(self, name: str) -> bool:
        """Whether all of the file counts."""
        if self.excludes(name):
            return False
        if self._include:
            return _matches(self._include, name)
        return not is_incidental(name)

    def is_log(self, name: str) -> bool:
        """Whether the file counts as a log does."""
        return not (self._include or self.excludes(name) or _is_among(_BOOKKEEPING, name)) and _is_among(_LOGS, name)

    def excludes(self, name: str) -> bool:
        return _matches(self._exclude, name)


def is_incidental(name: str) -> bool:
    """Whether it is a log, or what a tracker or a library keeps for itself."""
    return _is_among(_BOOKKEEPING, name) or _is_among(_LOGS, name)


def inner_name(name: str) -> str:
    """A file's name from the folder that the program wrote to."""
    return name.split("/", 1 if name.startswith(("output/", "home/", "files/")) else 2)[-1]


def timeless(name: str, occasions: Iterable[Occasion]) -> str:
    """A file's name without what the runs differ in. All of them count, since a constant may look like one's date."""
    for occasion in occasions:
        name = occasion.timeless(name)
    return re.sub(r"\*(?:[-_/]?\*)+", "*", _CLOCK_IN_NAME.sub("*", name))


def _matches(patterns: Patterns, name: str) -> bool:
    """A pattern may start at the run's top, or at the folder that the program wrote to."""
    return patterns.match(inner_name(name)) or patterns.match(name)


def _is_among(listed: str, name: str) -> bool:
    return _matches(_parsed(listed), name)


@functools.cache
def _parsed(listed: str) -> Patterns:
    """On first use, since that is slow, and a run may have left no file."""
    return Patterns(listed.split())
