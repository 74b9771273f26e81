"""Draws a comparison for a slide: the curves, and beside them the runs in the order of their results."""

from __future__ import annotations

import io
import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runpack.base.errors import RunpackError
from runpack.base.files import write_atomically
from runpack.base.report import Reporter, counted
from runpack.compare import series
from runpack.compare.series import Panel
from runpack.compare.table import Table, number_texts, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

_FORMATS = (".svg", ".png", ".pdf")
# Paul Tol's, which readers who are colour-blind can tell apart.
_COLOURS = (
    "#0077BB",
    "#EE7733",
    "#009988",
    "#CC3311",
    "#AA4499",
    "#33BBEE",
    "#999933",
    "#332288",
    "#EE99AA",
    "#663333",
)
_GREY = "#C8C8C8"
_MOST_IN_GREY = 300
_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 13,
    "axes.edgecolor": "#666666",
    "font.size": 11,
    "grid.color": "#EBEBEB",
    "pdf.fonttype": 42,
    "svg.hashsalt": "runpack",  # so that the same runs give the same file
    "text.parse_math": False,  # a user's $ is no formula
}


def check(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise RunpackError(f"--plot {path}: unknown kind of picture", "Name a file that ends in .svg, .png or .pdf.")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK | os.X_OK)):
        problem = "it is a folder" if path.is_dir() else f"{path.parent} is missing or read-only"
        raise RunpackError(f"--plot {path}: {problem}", "Name another file.")


def save(table: Table, path: Path, reporter: Reporter) -> None:
    os.environ.pop("MPLBACKEND", None)  # a notebook names one that this Python may lack, and files need none
    from matplotlib import style

    kind, content = path.suffix.lower()[1:], io.BytesIO()
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
    with style.context(["default", _STYLE]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        draw(table).savefig(content, format=kind, dpi=160, metadata=undated)
    write_atomically(path, content.getvalue())
    if any("Glyph" in str(warning.message) for warning in caught):
        reporter.warn(f"the font of {path} lacks some characters of the labels.")


def draw(table: Table) -> Figure:
    from matplotlib.figure import Figure

    points = [600] * len(_COLOURS) + [150] * _MOST_IN_GREY
    panels = [panel for metric in table.curves if (panel := series.panel_of(metric, table.rows, points))]
    if not (table.sort and (panels or any(math.isfinite(_value(table, index)) for index in range(len(table.rows))))):
        raise RunpackError(
            "there is nothing to plot: these runs have no finite metrics",
            "Have the program print numbers with their names, such as step=10 loss=0.3.",
        )
    named = min(len(table.rows), len(_COLOURS))
    labels = [_label(table, index) for index in range(named)]
    # Up to two panels share a row with the ranking. More fill a grid, whose last place it takes.
    columns = len(panels) + 1 if len(panels) < 3 else 2 if len(panels) == 3 else 3
    rows = math.ceil((len(panels) + 1) / columns)
    ranking = 3.4 + 0.085 * max(map(len, labels))
    widths = [5.6 if columns == 2 else 4.4] * (columns - 1) + [ranking if panels else ranking + 2]
    figure = Figure(figsize=(sum(widths), 0.7 + 3.9 * rows), layout="constrained")
    cells = figure.subfigures(rows, columns, width_ratios=widths, squeeze=False).flatten()
    for cell, panel in zip(cells, panels, strict=False):
        _draw_curves(cell.subplots(), panel, table)
    _draw_ranking(cells[-1].subplots(), table, labels)
    figure.suptitle(_title(table), x=0.005, ha="left", fontsize=15)
    if notes := _notes(table, panels):
        figure.supxlabel(notes, x=0.005, ha="left", fontsize=9, color="#666666")
    return figure


def _draw_curves(axes: Axes, panel: Panel, table: Table) -> None:
    from matplotlib.ticker import MaxNLocator

    for each in reversed(panel.series):
        is_named = each.index < len(_COLOURS)
        colour = _COLOURS[each.index] if is_named else _GREY
        width = 2.8 if is_named and each.index == 0 else 1.5 if is_named else 0.7
        marker = "o" if is_named and len(each.steps) <= 12 else ""
        line = "-" if table.rows[each.index].state == "completed" else "--"
        axes.plot(each.steps, each.values, line, color=colour, linewidth=width, marker=marker, markersize=4)
        if each.has_diverged:
            step, value = each.finite[-1]
            axes.plot(step, min(max(value, panel.low), panel.high), "X", color=colour, markersize=9)
    axes.set(title=_plain(shortened(panel.metric, 40)), xlabel=panel.axis)
    if panel.is_log:
        axes.set(yscale="log", ylim=(panel.low / 1.2, panel.high * 1.2))
    elif margin := (panel.high - panel.low) / 25:
        axes.set_ylim(panel.low - margin, panel.high + margin)
    is_whole = panel.axis != "epoch" or all(step.is_integer() for step in panel.series[0].steps)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=is_whole))
    _number_ticks(axes.xaxis, axes.yaxis)
    axes.grid()


def _draw_ranking(axes: Axes, table: Table, labels: Sequence[str]) -> None:
    """It is the legend too."""
    values = [_value(table, index) for index in range(len(labels))]
    finite = [value for value in values if math.isfinite(value)]
    texts = number_texts([row.value(table.sort or "") for row in table.rows[: len(labels)]])
    for index, (row, value, colour) in enumerate(zip(table.rows, values, _COLOURS, strict=False)):
        weight = "bold" if table.is_best(row) else "normal"
        text = texts[index].replace("-", "no value") if row.value(table.sort or "") is None else texts[index]
        text += "  best" * table.is_best(row) + f"  {_plain(row.state)}" * (row.state != "completed")
        edge = axes.get_yaxis_transform()
        axes.plot([-0.11, -0.03], [index] * 2, color=colour, linewidth=4, transform=edge, clip_on=False)
        if math.isfinite(value):
            axes.plot(value, index, "o", color=colour, markersize=9, mfc=colour if row.state == "completed" else "w")
        axes.text(1.03, index, text, transform=edge, va="center", weight=weight)
        axes.text(-0.14, index, labels[index], transform=edge, va="center", ha="right", weight=weight)
    if finite and series.is_wide(min(finite), max(finite)):
        axes.set_xscale("log")
        axes.locator_params(axis="x", numticks=3)
    else:
        axes.locator_params(axis="x", nbins=3)
    better = {True: "higher is better", False: "lower is better", None: ""}[table.is_higher_better]
    axes.set(xlabel=better, ylim=(max(len(labels), 5) - 0.5, -0.7))
    axes.set_title(f"last {_plain(shortened(table.sort or '', 28))}", loc="center")
    axes.set_yticks(range(len(labels)), [""] * len(labels))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.margins(x=0.1)
    _number_ticks(axes.xaxis)
    axes.grid(axis="y")


def _number_ticks(*axes: Axis) -> None:
    """The library's own are formulas, or are offsets from a number in the corner."""
    from matplotlib.ticker import NullFormatter

    def text(value: float, _position: Any) -> str:
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 and value % 1 == 0 else f"{value:.7g}"

    for axis in axes:
        axis.set_major_formatter(text)
        axis.set_minor_formatter(NullFormatter())


def _value(table: Table, index: int) -> float:
    value = table.rows[index].value(table.sort or "")
    return value if value is not None and abs(value) < 1e300 else math.nan


def _label(table: Table, index: int) -> str:
    return _plain(table.label(index, 48))


def _title(table: Table) -> str:
    names = list(dict.fromkeys(row.name for row in table.rows))
    runs = counted(len(table.rows), "run")
    return _plain(f"{shortened(', '.join(names), 60)}: {runs}") if len(names) <= 2 else runs


def _notes(table: Table, panels: Sequence[Panel]) -> str:
    drawn = [each for panel in panels for each in panel.series]
    more = len(table.rows) - len(_COLOURS)
    in_grey = f", and the next {min(more, _MOST_IN_GREY):,} are grey" * bool(panels)
    notes = {
        f"The first {len(_COLOURS)} are named{in_grey}.": more > 0,
        "Dashed: did not complete.": any(table.rows[each.index].state != "completed" for each in drawn),
        "Cross: the last value before nan or inf.": any(each.has_diverged for each in drawn),
        "Long curves show the means of neighbouring values.": any(each.is_averaged for each in drawn),
    }
    return "  ".join(note for note, applies in notes.items() if applies)


def _plain(text: str) -> str:
    """Control characters, and bytes that are no text, would break the file."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
