"""The values of a run's parameters: those that `--set` gives, and the points of a sweep."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from runpack.base.errors import RunpackError, suggest
from runpack.job.plan.fitting import fitted
from runpack.recipe.frozen import Recipe
from runpack.recipe.values import as_text, read_bare

MAX_POINTS = 10_000


def read_overrides(recipe: Recipe, typed: Mapping[str, str]) -> dict[str, Any]:
    """`--set` values. They are text or scalars, never templates; brackets count only for a list or a mapping."""
    values = {}
    for name, text in typed.items():
        if name not in recipe.params and name not in recipe.sweep:
            known = [*recipe.params, *recipe.sweep]
            hint = suggest(name, known) if known else "It has no params. More arguments can follow --."
            raise RunpackError(f"--set {name}: the bundle has no such parameter", hint)
        if name in recipe.sweep:
            values[name] = [
                fitted(recipe, name, value, recipe.sweep[name]) for value in _axis(name, text, recipe.sweep[name])
            ]
        elif isinstance(default := recipe.params[name], list | dict):
            values[name] = _structure(name, text)
            if not isinstance(values[name], type(default)):
                example = "[a, b]" if isinstance(default, list) else "{key: value}"
                raise RunpackError(f"--set {name}: expected a value like '{example}'")
            values[name] = fitted(recipe, name, values[name], [default])
        else:
            values[name] = fitted(recipe, name, read_bare(text), [default])
    return values


def sweep_points(recipe: Recipe, overrides: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The grid, last axis fastest. A recipe with no sweep has one empty point."""
    axes = {name: overrides.get(name, values) for name, values in recipe.sweep.items()}
    if (size := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise RunpackError(
            f"the sweep has {size:,} points, and the limit is {MAX_POINTS:,}",
            "Pin an axis with --set NAME=VALUE.",
        )
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def same_point(recipe: Recipe, index: int, before: Mapping[str, str], changes: Mapping[str, str]) -> int:
    """The number of a point, once more `--set` values have pinned some axes of its grid."""
    old = {name: _axis(name, text, recipe.sweep[name]) for name, text in before.items() if name in recipe.sweep}
    new = read_overrides(recipe, changes)
    moved, stride = 0, 1
    for name, values in reversed(recipe.sweep.items()):
        size = len(old.get(name, values))
        index, place = divmod(index, size)
        if name not in new:
            moved, stride = moved + place * stride, stride * size
        elif len(new[name]) > 1:
            raise RunpackError(f"--set {name}: one point of a sweep takes one value")
    return moved


def _structure(name: str, text: str) -> Any:
    from runpack.recipe import yamlfile  # slow to load, and few params are lists or mappings

    return yamlfile.parse(text.encode(errors="replace"), f"--set {name}").data


def _axis(name: str, text: str, known: Sequence[Any]) -> list[Any]:
    """One value or a list of them. A mapping on the axis can be chosen by its `name`."""
    given = _structure(name, text) if text[:1] in ("[", "{") else read_bare(text)
    given = given if isinstance(given, list) else [given]
    by_name = {as_text(value["name"]): value for value in known if isinstance(value, dict) and "name" in value}
    for value in given:
        if by_name and not isinstance(value, dict) and as_text(value) not in by_name:
            raise RunpackError(f'--set {name}: the sweep has no "{value}"', suggest(as_text(value), by_name))
    if not given:
        raise RunpackError(f"--set {name}: the list is empty")
    if "," in text and given == [text] and not any("," in as_text(value) for value in known):
        raise RunpackError(
            f"--set {name}: {text} is not one value of the sweep",
            f"For several, write --set '{name}=[{text}]', and for one text --set '{name}=[\"{text}\"]'",
        )
    return [value if isinstance(value, dict) else by_name.get(as_text(value), value) for value in given]
