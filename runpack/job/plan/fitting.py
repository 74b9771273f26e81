"""Whether a value from `--set` fits its parameter, which is known by its default and by how the recipe uses it."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from runpack.base.errors import RunpackError
from runpack.recipe import template
from runpack.recipe.frozen import Recipe
from runpack.recipe.values import SWITCHES, BareBool, BareWord, as_text, read_bare

_NUMBER = r"[-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SEVERAL_NUMBERS = re.compile(rf"[\[({{].*|{_NUMBER}(?:[,; ]+{_NUMBER})*[,;]|{_NUMBER}(?:[,; ]+{_NUMBER})+", re.DOTALL)
_BROKEN_NUMBER = re.compile(r"[-+]?[\d.]+[-+]?[eE][-+.\d]*|[-+]?\d*\.\.\d*|[-+.]")
_MEANT_AS_OFF = ("none", "nil", "null", "nan", "n", "f", "of", "no", "off", "disable", "disabled")


def fitted(recipe: Recipe, name: str, value: Any, usual: Sequence[Any]) -> Any:
    """`value` as the recipe is to see it. `usual` are the default, or the values of the sweep's axis."""
    value = _like(name, value, usual, is_axis=name in recipe.sweep)
    if type(value) is str or (isinstance(value, BareWord) and value and value.lower() not in SWITCHES):
        _check_condition(recipe, name, value, usual)
    return value


def _like(name: str, value: Any, usual: Sequence[Any], is_axis: bool = False) -> Any:
    if not usual:
        return value
    if all(isinstance(known, bool | BareBool) for known in usual):
        return _boolean(name, value)
    if all(isinstance(known, int | float) for known in usual):
        return _number(name, value, is_axis)
    if isinstance(value, dict):
        mappings = [known for known in usual if isinstance(known, dict)]
        return {
            key: _like(f"{name}.{key}", item, [m[key] for m in mappings if key in m]) for key, item in value.items()
        }
    if isinstance(value, list):
        items = [item for known in usual if isinstance(known, list) for item in known]
        return [item if isinstance(item, list) else _like(name, item, items) for item in value]
    return value


def _boolean(name: str, value: Any) -> Any:
    if isinstance(value, bool | BareBool):
        return value
    text = as_text(value)
    if (meaning := (SWITCHES | {"1": True, "0": False}).get(text.lower())) is None:
        raise RunpackError(f'--set {name}: "{text}" is neither true nor false', "Write true or false.")
    switch = BareBool(meaning)  # so `no` is false in a comparison and in a config too
    switch.spelling = text
    return switch


def _number(name: str, value: Any, is_axis: bool) -> Any:
    """A word such as `auto` or `16-mixed` is the program's to judge."""
    if not isinstance(value, str | list | dict):
        return value
    text = as_text(value).strip()
    if _SEVERAL_NUMBERS.fullmatch(text):
        values = ", ".join(re.findall(_NUMBER, text))
        raise RunpackError(
            f"--set {name}: {text} is not one number",
            f"To sweep, write: --set '{name}=[{values}]'"
            if is_axis
            else f"To sweep, put `sweep: {{{name}: [{values}]}}` in the recipe and build again. "
            "To pass it on as text, put quotes around the param's default.",
        )
    if not text or (_BROKEN_NUMBER.fullmatch(text) and not re.fullmatch(_NUMBER, text)):
        raise RunpackError(f'--set {name}: "{text}" is not a number', "If it comes from a variable, check that one.")
    return value if text == value else read_bare(text)


def _check_condition(recipe: Recipe, name: str, text: str, usual: Sequence[Any]) -> None:
    """Any text is true in a condition, so refuse one that was probably not meant to be."""
    word = text.strip().lower()
    is_like_off = word in _MEANT_AS_OFF or not word.strip("-+0.")
    is_like_off = is_like_off or difflib.SequenceMatcher(None, word, "false").ratio() >= 0.8
    is_switch = all(not isinstance(known, str) or known.lower() in SWITCHES or "${{" in known for known in usual)
    if text in usual or not (is_like_off or is_switch):
        return
    is_tested, is_passed = _uses(recipe, name)
    if is_tested and (is_like_off or not is_passed):
        raise RunpackError(
            f'--set {name}: the recipe tests {name}, and the text "{text}" would count as true',
            "Write true to turn it on, and false or null to turn it off.",
        )


def _uses(recipe: Recipe, name: str) -> tuple[bool, bool]:
    """Whether the recipe tests a param for truth, and whether it has any other use for its value."""
    from runpack.recipe import sandbox

    aliases, templates = {name}, [template.as_condition(step.when) for step in recipe.steps if step.when]
    conditions = len(templates)
    for other, default in recipe.params.items():
        alone = template.EXPRESSION.fullmatch(default) if isinstance(default, str) else None
        if alone and alone[1].strip() in aliases:
            aliases.add(other)
        else:
            templates += _texts(default)
    templates += _texts([recipe.env, [(config.text, config.data) for config in recipe.configs.values()]])
    templates += _texts(
        [(step.command, step.launcher_options, step.env, dict(step.ready or ())) for step in recipe.steps]
    )
    uses = {
        is_test
        for index, text in enumerate(templates)
        for expression in template.expressions_in(text)
        for used, is_test in sandbox.uses_in(expression, is_test=index < conditions)
        if used in aliases
    }
    return True in uses, False in uses


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
