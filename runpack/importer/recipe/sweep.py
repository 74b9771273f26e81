"""Folds the passes of loops, and the tasks of a job array, into a sweep."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from runpack.importer.recipe.steps import Step
from runpack.importer.recipe.templates import free_name, quoted
from runpack.importer.remarks import Notes
from runpack.importer.shell.symbols import MARK, Symbol, Symbols

Sweep = dict[str, list[str] | list[dict[str, str]]]
_Point = tuple[int, ...]
_OPEN = ("unknown", "inherited")


class _NoGrid(Exception):
    """The passes differ in a way that a sweep cannot say."""


@dataclass
class _Axis:
    name: str
    values: list[str]
    columns: dict[str, list[str]] = field(default_factory=dict)  # what else changes with it

    @property
    def own_value(self) -> str:
        return f"{self.name}.name" if self.columns else self.name


def fold(
    steps: Sequence[Step], is_array: bool, symbols: Symbols, notes: Notes
) -> tuple[list[Step], Sweep, dict[str, str]]:
    """The steps of one point, the sweep, and the expression for each axis's own value."""
    repeats = is_array or len({step.site for step in steps}) < len(steps)
    depth = max(len(step.turns) for step in steps) if repeats else 0
    # Where loops are no grid, an array's tasks may still be one, each with its loops written out.
    for levels in dict.fromkeys([depth, int(is_array)] if depth else []):
        try:
            return _Grid(_cut(steps, levels), symbols).fold(is_array, notes) if levels else (list(steps), {}, {})
        except _NoGrid:
            if levels > is_array:
                line = next(step.turns[-1].line for step in steps if len(step.turns) == depth)
                notes.say(line, "taken", "a loop that is no grid, as one step for each pass")
    if not is_array:
        return list(steps), {}, {}
    values = [symbols.filled(step.turns[0].value) for step in steps]
    chosen = [replace(step, when=f"task == {value}") for step, value in zip(steps, values, strict=True)]
    return chosen, {"task": list(dict.fromkeys(values))}, {}


def _cut(steps: Sequence[Step], levels: int) -> list[Step]:
    """Only the outer `levels` loops count. Each pass of an inner one is a site of its own."""
    seen: dict[object, int] = {}
    cut = []
    for step in steps:
        key = (step.site, step.turns[:levels])
        seen[key] = seen.get(key, 0) + 1
        cut.append(replace(step, site=(*step.site, len(key[1]), seen[key]), turns=step.turns[:levels]))
    return cut


class _Grid:
    def __init__(self, steps: Sequence[Step], symbols: Symbols) -> None:
        self._symbols = symbols
        self._open: dict[str, Symbol] = {}  # the columns that the user has to fill in
        self._loops = max(steps, key=lambda step: len(step.turns)).turns
        self._sites: dict[tuple[int, ...], dict[_Point, Step]] = {}
        self._axes: list[_Axis] = []
        values: list[dict[int, str]] = [{} for _ in self._loops]
        for step in steps:
            if not step.turns or any(a.line != b.line for a, b in zip(step.turns, self._loops, strict=False)):
                raise _NoGrid  # it runs before or after the whole loop
            for turn, known in zip(step.turns, values, strict=False):
                if known.setdefault(turn.number, symbols.filled(turn.value)) != symbols.known(turn.value):
                    raise _NoGrid
        for loop, known in zip(self._loops, values, strict=True):
            if len(set(known.values())) != len(known):
                raise _NoGrid
            self._axes.append(_Axis(free_name(loop.name, [axis.name for axis in self._axes]), list(known.values())))
        places = [{number: place for place, number in enumerate(known)} for known in values]
        for step in steps:
            point = tuple(place[turn.number] for turn, place in zip(step.turns, places, strict=False))
            self._sites.setdefault(step.site, {})[point] = step

    def fold(self, is_array: bool, notes: Notes) -> tuple[list[Step], Sweep, dict[str, str]]:
        folded = [self._step(passes) for passes in self._sites.values()]
        deep = [at for at, step in enumerate(folded) if len(step.turns) == len(self._axes)]
        for at, step in enumerate(folded):
            if inner := self._axes[len(step.turns) :]:
                if at > deep[0]:
                    raise _NoGrid  # it follows the inner loop, so it may need all of its results
                when = " and ".join(f"{axis.own_value} == {quoted(axis.values[0], bare=True)}" for axis in inner)
                folded[at] = replace(step, when=when)
        for step in filter(lambda step: step.when, folded):
            notes.say(step.line, "todo", "This runs in one point of the inner loop, and the others do not wait for it.")
        for loop, axis in zip(self._loops, self._axes, strict=True):
            notes.say(loop.line, "taken", f"{len(axis.values)} values of {axis.name}, as a sweep")
        if is_array and len(self._axes[0].values) > 1 and not self._differs_by_task():
            values = self._axes[0].values
            keeps_numbers = len(self._axes) == 1 and values == list(map(str, range(len(values))))
            notes.say(
                self._loops[0].line,
                "todo" if keeps_numbers else "required",
                "Every task gets the same command, and $SLURM_ARRAY_TASK_ID counts a run's points from 0, in the queue "
                "only. Pass the program what differs, such as ${{ task }}.",
            )
        for name, symbol in self._open.items():
            notes.say(symbol.line, "required", f"In `sweep`, give each {name} in place of TODO: {symbol.why}.")
        for loop in self._loops[is_array:][:1]:
            notes.say(loop.line, "todo", "The passes now run side by side. If one needs another's result, use steps.")
        sweep: Sweep = {
            axis.name: [
                {"name": value, **{name: MARK.sub("TODO", column[place]) for name, column in axis.columns.items()}}
                for place, value in enumerate(axis.values)
            ]
            if axis.columns
            else axis.values
            for axis in self._axes
        }
        return folded, sweep, {axis.name: axis.own_value for axis in self._axes}

    def _differs_by_task(self) -> bool:
        return any(
            (step.words, step.env) != ((first := passes[(0, *point[1:])]).words, first.env)
            for passes in self._sites.values()
            for point, step in passes.items()
        )

    def _step(self, passes: dict[_Point, Step]) -> Step:
        first = next(iter(passes.values()))
        grid = itertools.product(*(range(len(axis.values)) for axis in self._axes[: len(first.turns)]))
        outlines = {(len(step.words), tuple(step.env), step.launcher, step.switches) for step in passes.values()}
        if len(outlines) > 1 or any(point not in passes for point in grid):
            raise _NoGrid
        words = tuple(
            self._text({point: step.words[at] for point, step in passes.items()}, first.words[at - 1])
            for at in range(len(first.words))
        )
        env = {name: self._text({point: step.env[name] for point, step in passes.items()}, name) for name in first.env}
        return replace(first, words=words, env=env)

    def _text(self, texts: dict[_Point, str], label: str) -> str:
        """One text that gives each point its own."""
        first = next(iter(texts.values()))
        if len(set(texts.values())) == 1:
            return first
        if len({MARK.sub("\0", text) for text in texts.values()}) > 1:
            return self._differing_text(texts, label)
        marks = {point: iter(MARK.findall(text)) for point, text in texts.items()}
        return MARK.sub(lambda _: self._mark({point: next(each) for point, each in marks.items()}), first)

    def _differing_text(self, texts: dict[_Point, str], label: str) -> str:
        name, equals, _ = next(iter(texts.values())).partition("=")
        if equals and all(text.startswith(name + equals) for text in texts.values()):
            return name + equals + self._text({p: text.partition("=")[2] for p, text in texts.items()}, name)
        return self._column(texts, label if re.fullmatch(r"[\w-]+", label) else "value")

    def _mark(self, marks: dict[_Point, str]) -> str:
        symbols = {point: self._symbols[mark] for point, mark in marks.items()}
        first = next(iter(symbols.values()))
        if len(set(marks.values())) == 1:
            return next(iter(marks.values()))
        if first.operands and len({(symbol.kind, symbol.name) for symbol in symbols.values()}) == 1:
            operands = (
                self._text({point: symbol.operands[at] for point, symbol in symbols.items()}, "value")
                for at in range(len(first.operands))
            )
            return self._symbols.mark(replace(first, known=None, operands=tuple(operands)))
        return self._column(marks, first.name)

    def _column(self, texts: dict[_Point, str], label: str) -> str:
        values = {point: self._symbols.filled(text) for point, text in texts.items()}
        unknown = [mark for mark in values.values() if (each := self._symbols.lone(mark)) and each.kind in _OPEN]
        if any(map(MARK.search, values.values())) and len(unknown) < len(values):
            raise _NoGrid
        if unknown:
            label = self._symbols.names.get(unknown[-1]) or label or "value"
        if len(set(values.values())) == 1:
            self._symbols.pin("".join(texts.values()), 0)
            return next(iter(values.values()))
        for level, axis in enumerate(self._axes[: len(next(iter(values)))]):
            by_place = {point[level]: value for point, value in values.items()}
            if any(by_place[point[level]] != value for point, value in values.items()):
                continue
            column = [by_place[place] for place in range(len(axis.values))]
            if column == axis.values:
                return self._symbols.mark(Symbol("axis", axis.name))
            for text in texts.values():  # what the column is made of can no longer be set apart from it
                self._symbols.pin(text, 0)
            name = next((name for name, other in axis.columns.items() if other == column), None)
            name = name or free_name(label, ["name", *axis.columns])
            axis.columns[name] = column
            if unknown:
                self._open[f"{axis.name}.{name}"] = self._symbols[unknown[-1]]
            return self._symbols.mark(Symbol("axis", f"{axis.name}.{name}"))
        raise _NoGrid
