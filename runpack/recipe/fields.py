"""The kinds of values that recipes, sites and records share."""

from __future__ import annotations

import re
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from runpack.recipe.launcher_table import unknown_launcher
from runpack.recipe.section import Section, is_blank
from runpack.recipe.values import Text

_T = TypeVar("_T")


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} must be {rule}")
        return text

    return AfterValidator(check)


def _launcher(name: str, info: ValidationInfo) -> str:
    """Refuse a name that is not in the table. A saved file is read without one, and checked when it is run."""
    if info.context and name not in info.context:
        raise ValueError(unknown_launcher(name, info.context))
    return name


def _filled(value: Any) -> Any:
    if is_blank(value):
        raise ValueError('has no value; fill it in, or write "" for an empty text')
    return value


def shorthand(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: value if isinstance(value, dict | Section) else {key: value})


Identifier = Annotated[str, _matching(r"[A-Za-z_]\w*", "letters, digits and _, and not start with a digit")]
Label = Annotated[Text, _matching(r"\w[\w.-]{0,99}", "letters, digits, _, . and -")]
LauncherName = Annotated[Text, AfterValidator(_launcher)]
Filled = Annotated[_T, BeforeValidator(_filled)]
Variables = dict[Identifier, Text]
