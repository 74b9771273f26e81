"""What `runpack compare` prints: the table, then the curves of one metric."""

from __future__ import annotations

import math
import shlex
import shutil
import sys
from collections.abc import Iterator

from runpack.base.report import counted
from runpack.cli import terminal
from runpack.compare import series
from runpack.compare.series import Panel
from runpack.compare.table import Table, number_texts, shortened

_COLOURS = ("blue", "yellow", "green", "red", "magenta", "cyan")
_LETTERS = "ABCDEF"  # these tell the curves apart where there is no colour
_HEIGHT = 13
_WIDEST = 100


def show(table: Table) -> None:
    terminal.show_table([[_one_line(cell) for cell in row] for row in _rows(table)])
    terminal.show("\n".join(["", *map(_one_line, _notes(table))]))
    if not sys.stdout.encoding.lower().startswith("utf"):  # the curves are made of Braille characters
        return
    width = max(min(shutil.get_terminal_size().columns, _WIDEST) - 12, 20)
    for metric in table.curves if table.is_chosen else table.curves[:1]:
        if panel := series.panel_of(metric, table.rows, [2 * width] * len(_COLOURS)):
            print("\n".join(["", *_plot(panel, table, width)]))  # its texts are printable, and its colours are not


def _rows(table: Table) -> Iterator[list[str]]:
    rows = table.rows
    columns = {"RUN": [row.reference for row in rows]}
    if len({row.name for row in rows}) > 1:
        columns["NAME"] = [row.name for row in rows]
    columns["STATE"] = [row.state for row in rows]
    for name, cells in table.short_settings.items():
        columns[name] = ["-" if cell is None else cell or "''" for cell in cells]
    for metric in table.shown:
        texts = number_texts([row.value(metric) for row in rows])
        marks = (" *" * (len(rows) > 1 and table.is_best(row, metric)) for row in rows)
        columns[table.heading(metric)] = [text + mark for text, mark in zip(texts, marks, strict=True)]
    yield [shortened(name, 36) for name in columns]
    yield from map(list, zip(*columns.values(), strict=True))


def _notes(table: Table) -> Iterator[str]:
    best = [row.reference for row in table.rows if table.is_best(row)]
    if not table.sort:
        yield "There is no metric to sort by. Numbers count if they are printed with a name, as in loss=0.3."
    elif table.is_higher_better is None:
        ways = " or ".join(f"--sort {shlex.quote(f'{table.sort}:{end}')}" for end in ("min", "max"))
        yield f"Sorted by the last {table.sort}. Its name does not say which end is better: add {ways}"
    elif not best:
        yield f"None is the best: no run has completed with a finite {table.sort}."
    elif len(table.rows) > 1:
        end = "highest" if table.is_higher_better else "lowest"
        tie = f", tied with {counted(len(best) - 1, 'other')}" * (len(best) > 1)
        yield f"Best: {best[0]}{tie}, by the {end} last {table.sort}. * marks the best completed run in each metric."
    if len(table.rows) > 1 and not table.settings:
        yield "Their settings, code and data are the same, as far as this table knows."
    elif {"commit", "code", "image"} & {*table.settings}:
        changed = next(cells for name, cells in table.settings.items() if name in ("commit", "code", "image"))
        other = next(row for row, cell in zip(table.rows, changed, strict=True) if cell != changed[0])
        yield f"What changed: runpack diff {shlex.join([table.rows[0].reference, other.reference])}"
    if more := len(table.metrics) - len(table.shown):
        yield f"--csv has {counted(more, 'more metric')}, and --metric NAME shows one here."


def _plot(panel: Panel, table: Table, width: int) -> Iterator[str]:
    import plotille

    scale = math.log10 if panel.is_log else float
    low, high = scale(panel.low), scale(panel.high)
    low, high = (low, high) if high > low else (low - (abs(low) or 1), high + (abs(high) or 1))
    first, last = min(each.steps[0] for each in panel.series), max(each.steps[-1] for each in panel.series)
    last = last if last > first else first + 1
    # The canvas counts in dots. To the right of the curves there is room for their letters.
    across, up = 2 * width - 1, 4 * _HEIGHT - 1
    canvas = plotille.Canvas(width + len(_COLOURS) + 1, _HEIGHT, 0, 0, 2 * (width + len(_COLOURS) + 1), up + 1)

    def dot(step: float, value: float) -> tuple[int, int]:
        height = (scale(min(max(value, panel.low), panel.high)) - low) / (high - low)
        return round((step - first) / (last - first) * across), round(height * up)

    for each in reversed(panel.series):
        before = None
        for step, value in zip(each.steps, each.values, strict=True):
            now = dot(step, value) if math.isfinite(value) else None
            if now:
                canvas.line(*(before or now), *now, color=_COLOURS[each.index])
            before = now
    taken: set[tuple[int, int]] = set()
    for each in panel.series:
        x, y = dot(*each.finite[-1])
        column = next(column for column in range(x // 2 + 1, canvas.width) if (column, y // 4) not in taken)
        taken.add((column, y // 4))
        canvas.text(2 * column, y, _LETTERS[each.index], color=_COLOURS[each.index])

    which = f", of the first {len(_COLOURS)} runs" * (len(table.rows) > len(_COLOURS))
    yield _one_line(f"{panel.metric}{', on a log scale' * panel.is_log}{which}")
    ticks = {line: high - (high - low) * line / (_HEIGHT - 1) for line in range(0, _HEIGHT, 4)}
    labels = dict(
        zip(ticks, number_texts([10**tick if panel.is_log else tick for tick in ticks.values()]), strict=True)
    )
    margin = max(map(len, labels.values()))
    for line, text in enumerate(canvas.plot().splitlines()):
        yield f"{labels.get(line, ''):>{margin}} {'┤' if line in labels else '│'}{text.rstrip(chr(0x2800))}"
    start, end = (f"{step:,.0f}" if abs(step) >= 1000 else f"{step:.4g}" for step in (first, last))
    yield f"{'':>{margin}} └{'─' * width}"
    yield f"{'':>{margin}}  {start}{panel.axis:^{width - len(start) - len(end)}}{end}"
    for each in panel.series:
        row, label = table.rows[each.index], table.label(each.index, width - 20)
        text = (
            f"{row.reference}  {label.removesuffix(row.reference)}".rstrip()
            + " (ends in nan or inf)" * each.has_diverged
        )
        yield f"{'':>{margin}}  {plotille.color(_LETTERS[each.index], fg=_COLOURS[each.index])}  {_one_line(text)}"


def _one_line(text: str) -> str:
    return terminal.printable(text).replace("\n", "\\n").replace("\t", "\\t")
