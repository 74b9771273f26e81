"""A run's metrics: the numbers in its logs, and those in output/metrics.json."""

from __future__ import annotations

import contextlib
import json
import math
import re
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from runpack.base.errors import RunpackError
from runpack.bundle.archive import Member
from runpack.runs import logs
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.results.clocks import Occasion, is_clock
from runpack.runs.results.curves import Curve, Curves, Recorder, json_safe, read_saved
from runpack.runs.results.log_text import LogText
from runpack.runs.results.printed import Form, first_number, form_of, lines_of, number_in
from runpack.runs.results.span import Span

if TYPE_CHECKING:
    from runpack.recipe.frozen import Recipe

METRICS_FILE = "metrics.json"
OTHER_RANKS = " (other ranks)"
IN_BAR = " (progress bar)"
OTHER_NAMES = "(other names)"
_MOST_NAMES = 1000  # of printed numbers. The rest share one curve
_SECONDS_A_LINE = 3


class Log(NamedTuple):
    step: str
    content: Member


class Reading(NamedTuple):
    name: str
    value: float
    step: float  # nan if the line has none
    line: str
    is_declared: bool


def logs_of(folder: RunFolder, recipe: Recipe) -> list[Log]:
    found = logs.rank_logs(folder, [step.name for step in recipe.steps if not step.background])
    return [Log(log.step, Member(log.path, 0, log.path.stat().st_size)) for log in found]


def read_curves(run: Run, recipe: Recipe) -> Curves:
    """Works on a running job too. A pattern that has found something wins over a key of the same name."""
    found = from_logs(logs_of(run.folder, recipe), recipe, Occasion.of(run.record))
    file = run.output / METRICS_FILE
    # Under `exec`, it may be the original's, whose copy has kept its time.
    is_inherited = run.record.flags.command and file.is_file() and file.stat().st_mtime < Span.of(run).start
    return replace(found, declared={**({} if is_inherited else from_file(file)), **found.declared})


def saved_curves(folder: RunFolder) -> Curves | None:
    file = folder.curves
    return read_saved(Member(file, 0, file.stat().st_size), str(file)) if file.is_file() else None


def from_logs(sources: Sequence[Log], recipe: Recipe, occasion: Occasion, whole_lines: bool = False) -> Curves:
    reader, declared, printed = LogReader(recipe, occasion, whole_lines), Recorder(), Recorder()
    for name, value, step, _line, is_declared in reader.readings(sources):
        (declared if is_declared else printed).add(name, value, step)
    return Curves(declared.curves(), printed.curves(), reader.text.summary)


def from_file(path: Path) -> dict[str, Curve]:
    """A number is a curve of one value. Nested keys are joined by dots."""
    recorder = Recorder()
    with contextlib.suppress(OSError, ValueError, OverflowError, RecursionError):  # it may be half written
        if path.is_file() and not path.is_symlink():
            for name, value in _numbers(json.loads(path.read_bytes()), ""):
                recorder.add(name.encode(errors="replace").decode() or "metrics", value)
    return recorder.curves()


def last_values(curves: Curves) -> dict[str, float | str]:
    return {name: json_safe(curve.last) for name, curve in curves.named.items() if curve and is_own_curve(name)}


def headline(curves: Curves, most: int) -> dict[str, Curve]:
    """The curves worth showing: the declared ones, then the longest of those that were printed."""
    named = {name: curve for name, curve in curves.named.items() if curve and is_own_curve(name)}
    chosen = sorted(named, key=lambda name: (name not in curves.declared, named[name].last % 1 == 0, -len(named[name])))
    return {name: curve for name, curve in named.items() if name in chosen[: max(most, min(len(curves.declared), 50))]}


def is_own_curve(name: str) -> bool:
    """False for one that gathers the values of many, only so that they are compared."""
    return not name.endswith((OTHER_RANKS, OTHER_NAMES))


def is_about_the_clock(name: str, recipe: Recipe) -> bool:
    return name not in recipe.metrics and is_clock(*name.split("."))


def without_values(curves: Curves, recipe: Recipe) -> list[str]:
    """The metrics that the recipe declares and the run never gave."""
    return [
        name
        for name, metric in recipe.metrics.items()
        if not (curves.declared.get(name) or (not metric.pattern and (curves.printed or {}).get(name)))
    ]


class LogReader:
    """Reads the ranks' logs in order. Of each step, the lowest rank that prints a name speaks for it."""

    def __init__(self, recipe: Recipe | None, occasion: Occasion, whole_lines: bool = False) -> None:
        self.text = LogText()
        self.on_text: Callable[[str, str], None] | None = None  # gets each line's key in `text`, and the line
        declared = recipe.metrics.items() if recipe else ()
        self._patterns = {name: re.compile(metric.pattern) for name, metric in declared if metric.pattern}
        self._occasion, self._whole_lines = occasion, whole_lines
        self._names: set[str] = set()

    def readings(self, sources: Iterable[Log]) -> Generator[Reading, None, None]:
        speakers: dict[tuple[str, str, bool], int] = {}
        for index, log in enumerate(sources):
            for reading in self.of_one(log.content.chunks(), log.content.file):
                if not reading.is_declared and reading.name not in self._names:
                    if len(self._names) < _MOST_NAMES:
                        self._names.add(reading.name)
                    else:
                        reading = reading._replace(name=OTHER_NAMES)
                if speakers.setdefault((log.step, reading.name, reading.is_declared), index) == index:
                    yield reading
                else:
                    yield reading._replace(name=reading.name + OTHER_RANKS, is_declared=False)

    def of_one(self, chunks: Iterable[bytes], label: Path) -> Iterator[Reading]:
        last_drawn: dict[str, Reading] = {}  # of bars that have not come to their end
        overwritten = ""
        with _patience(label) as allow:
            for line, zeroed in lines_of(chunks, self._occasion, self._whole_lines):
                form = form_of(zeroed)
                if form.redrawn:
                    yield from _in_bar(line, form, last_drawn)
                if line[-1] == "\r":
                    overwritten = line
                    continue
                step = number_in(line[form.step]) if form.step else math.nan
                caught: list[range] = []
                if self._patterns:
                    allow()
                    yield from self._declared(line if line.strip() else overwritten, step, caught)
                    overwritten = ""
                for start, end, first, last in form.named:
                    value = number_in(line[first:last])
                    if last_drawn:
                        last_drawn.pop(line[start:end] + IN_BAR, None)  # this line stands in its place
                    if not (value > 1e9 and self._occasion.is_now(value)) and not _is_among(first, caught):
                        yield Reading(line[start:end], value, step, line, False)
                if form.words or form.unnamed:
                    self._count(line, form, caught)
        yield from last_drawn.values()

    def _declared(self, line: str, step: float, caught: list[range]) -> Iterator[Reading]:
        shown = line.rstrip("\r\n")
        for name, pattern in self._patterns.items():
            for match in pattern.finditer(shown):
                if (value := first_number(match[1] or "")) is not None:
                    caught.append(range(*match.span(1)))
                    yield Reading(name, value, step, line, True)

    def _count(self, line: str, form: Form, caught: Sequence[range]) -> None:
        digits = (line[place] for place in form.unnamed if not _is_among(place.start, caught))
        kept = (text for text in digits if not (len(text) > 9 and self._is_now(text)))
        if words := " ".join(filter(None, [form.words, *kept])):
            key = self.text.add(words, form.is_notice)
            if self.on_text:
                self.on_text(key, line)

    def _is_now(self, digits: str) -> bool:
        return digits.count(".") < 2 and self._occasion.is_now(float(digits))


def _in_bar(line: str, form: Form, last_drawn: dict[str, Reading]) -> Iterator[Reading]:
    """A finished bar counts at once, and any other by the last state that stays on the screen."""
    for start, end, first, last in form.redrawn:
        reading = Reading(line[start:end] + IN_BAR, number_in(line[first:last]), math.nan, line, False)
        last_drawn.pop(reading.name, None)
        if form.is_fleeting:
            continue
        if "100%|" in line:
            yield reading
        elif len(last_drawn) < _MOST_NAMES:
            last_drawn[reading.name] = reading


def _is_among(position: int, spans: Sequence[range]) -> bool:
    return bool(spans) and any(position in span for span in spans)


@contextlib.contextmanager
def _patience(log: Path) -> Iterator[Callable[[], object]]:
    """A pattern can take years over one line. Each call of the yielded function grants some seconds of CPU."""
    lines, seen = 0, 0

    def allow() -> None:
        nonlocal lines
        if not lines:
            signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS_A_LINE, _SECONDS_A_LINE)
        lines += 1

    def check(*_: object) -> None:
        nonlocal seen
        if seen == lines:
            raise RunpackError(f"a pattern under `metrics` takes too long on a line of {log}", "Make it simpler.")
        seen = lines

    if threading.current_thread() is not threading.main_thread():  # the only one that gets signals
        yield lambda: None
        return
    previous = signal.signal(signal.SIGVTALRM, check)
    try:
        yield allow
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def _numbers(value: Any, name: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _numbers(item, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for item in value:
            yield from _numbers(item, name)
    elif isinstance(value, int | float):
        yield name, float(value)
