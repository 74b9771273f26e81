"""Ranks runs by a metric, and lays them out with the settings in which they differ."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from runpack.base.errors import RunpackError, suggest
from runpack.compare import settings
from runpack.compare.entrants import Entrant
from runpack.runs.results.main_metric import is_higher_better, main_metric

_DIRECTIONS = {"max": True, "min": False}
_OWN_COLUMNS = ("run", "name", "state", "best")
_MOST_SHOWN = 5  # metrics, unless they are named
_MOST_CURVES = 3


@dataclass(frozen=True)
class Table:
    rows: list[Entrant]  # the best first
    settings: dict[str, list[str | None]]  # those that differ, with a cell for each row
    metrics: list[str]  # all, with the one that is sorted by first
    shown: list[str]  # the first of those, for where there is little room
    sort: str | None
    is_higher_better: bool | None  # of that metric. None if nothing says so, and then no run is the best
    is_chosen: bool  # the user named the metrics

    def direction(self, metric: str) -> bool | None:
        return self.is_higher_better if metric == self.sort else is_higher_better(metric)

    def is_best(self, row: Entrant, metric: str | None = None) -> bool:
        """In a metric, by default the one that is sorted by. All that tie are."""
        metric = metric or self.sort
        return metric in self._best and row.score(metric or "") == self._best[metric]

    @functools.cached_property
    def _best(self) -> dict[str | None, float]:
        directions = {metric: self.direction(metric) for metric in self.metrics}
        found: dict[str | None, float] = {}
        for row in self.rows:
            for metric in (*row.values, *row.clocks):
                if (is_higher := directions.get(metric)) is not None and (score := row.score(metric)) is not None:
                    found[metric] = (max if is_higher else min)(found.get(metric, score), score)
        return found

    @property
    def curves(self) -> list[str]:
        """The metrics worth drawing against their steps."""
        in_any = {metric for row in self.rows for metric in row.curved}
        curved = [metric for metric in self.metrics if metric in in_any]
        if self.is_chosen:
            return [metric for metric in curved if metric in self.shown]
        scores = [metric for metric in curved if metric == self.sort or self.direction(metric) is not None]
        return scores[:_MOST_CURVES] or curved[:1]

    def heading(self, metric: str) -> str:
        """A program may print a setting, such as its `lr`."""
        return f"{metric} (metric)" if metric in self.settings or metric.lower() in _OWN_COLUMNS else metric

    def label(self, index: int, most: int) -> str:
        """What a legend calls a row: the few settings that tell it apart, in about `most` characters."""
        row = self.rows[index]
        if self._is_told_by_names:
            return shortened(row.name, most)
        cells = ((name, self.short_settings[name][index]) for name in self._telling)
        text = ", ".join(f"{shortened(name, 20)}={cell}" for name, cell in cells if cell is not None)
        if len(text) <= most and self._is_told_by_settings:
            return text or row.reference
        return f"{shortened(text, max(most - len(row.reference), 16))} {shortened(row.reference, 24)}".strip()

    @functools.cached_property
    def short_settings(self) -> dict[str, list[str | None]]:
        return {name: _short_cells(cells) for name, cells in self.settings.items()}

    @functools.cached_property
    def _is_told_by_names(self) -> bool:
        return len({row.name for row in self.rows}) == len(self.rows)

    @functools.cached_property
    def _is_told_by_settings(self) -> bool:
        return self._distinct(self._telling) == len(self.rows)

    @functools.cached_property
    def _telling(self) -> list[str]:
        chosen: list[str] = []
        for name in self.settings:
            chosen += [name] * (self._distinct([*chosen, name]) > self._distinct(chosen))
        return chosen

    def _distinct(self, names: Sequence[str]) -> int:
        return len(set(zip(*(self.short_settings[name] for name in names), strict=True))) or 1


def make_table(entrants: Sequence[Entrant], sort: str | None, chosen: Sequence[str]) -> Table:
    """`sort` is METRIC, METRIC:min or METRIC:max. The default is the first that is `chosen`, or the main metric."""
    known = Counter(name for row in entrants for name in (*row.values, *row.clocks))
    name, _, end = (sort or "").rpartition(":")
    has_direction = end in _DIRECTIONS and sort not in known
    sort = name if has_direction else sort
    for flag, metric in [*(("--metric", metric) for metric in chosen), ("--sort", sort)]:
        if metric is not None and metric not in known:
            hint = suggest(metric, known) if known else "None of them has printed a named number, such as loss=0.3."
            raise RunpackError(f'{flag} {metric}: none of these runs has the metric "{metric}"', hint)
    metrics = list(dict.fromkeys([*filter(None, [sort]), *(chosen or _by_importance(entrants))]))
    shown = metrics if chosen else _worth_showing(metrics, entrants)
    if not chosen:
        metrics += [name for name in known if name not in metrics]
    sort = shown[0] if shown else None
    is_higher = _DIRECTIONS[end] if has_direction else is_higher_better(sort or "")

    def place(row: Entrant) -> tuple[bool, bool, float]:
        value = row.value(sort or "")
        if value is None or not math.isfinite(value):
            return True, True, value is None
        return False, row.state != "completed", -value if is_higher else value

    rows = sorted(entrants, key=place)
    return Table(rows, _settings(rows), metrics, shown, sort, is_higher, bool(chosen))


def _by_importance(entrants: Sequence[Entrant]) -> list[str]:
    """What a run that failed has printed, such as a number in its error, does not get to rank the others."""
    judges = [row for row in entrants if row.state == "completed" and row.values] or entrants
    declared = list(dict.fromkeys(name for row in entrants for name in row.declared))
    names, ordered = Counter(name for row in judges for name in row.values), list[str]()
    while len(ordered) < 2 * _MOST_SHOWN and (name := main_metric(names.elements(), declared)):
        ordered.append(name)
        del names[name]
    return ordered


def _worth_showing(metrics: Sequence[str], entrants: Sequence[Entrant]) -> list[str]:
    def tells(metric: str) -> bool:
        if is_higher_better(metric) is not None or any(metric in row.declared for row in entrants):
            return True
        values = [value for row in entrants if (value := row.value(metric)) is not None]
        return len(entrants) == 1 or (len(set(values)) > 1 and not all(map(float.is_integer, values)))

    return [*metrics[:1], *filter(tells, metrics[1:])][:_MOST_SHOWN]


def _settings(rows: Sequence[Entrant]) -> dict[str, list[str | None]]:
    found: dict[str, list[str | None]] = {}
    for key, cells in settings.differing([row.settings for row in rows]).items():
        is_taken = key.name in found or key.name.lower() in _OWN_COLUMNS
        found[f"{key.name} ({key.kind})" if is_taken else key.name] = cells
    return found


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most - most // 2) :]}"


def _short_cells(cells: Sequence[str | None], most: int = 28) -> list[str | None]:
    """Long texts are cut, but never so that two become the same."""
    texts = {cell for cell in cells if cell is not None}
    while len({shortened(text, most) for text in texts}) < len(texts):
        most += 8
    return [cell and shortened(cell, most) for cell in cells]


def number_texts(values: Sequence[float | None]) -> list[str]:
    """With four digits, or as many more as it takes to tell the lowest and the highest from the next."""
    finite = sorted({value for value in values if value is not None and math.isfinite(value)})
    ends = {*finite[:2], *finite[-2:]}
    digits = next((n for n in range(4, 17) if len({f"{value:.{n}g}" for value in ends}) == len(ends)), 17)
    is_whole = all(value.is_integer() and abs(value) < 1e12 for value in finite)
    form = ".0f" if is_whole else f"#.{digits}g"
    return ["-" if value is None else format(value, form).removesuffix(".") for value in values]
