"""Values that mean what a person meant: `1e-4` computes as a number and prints as `1e-4`."""

from __future__ import annotations

import json
import math
import re
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from runpack.base.regex import Regex

SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
MAX_LENGTH = 2_000_000  # of any value; also about all that a command line can hold
NULLS = ("", "~", "Null", "NULL")

_INTEGER = Regex(r"[-+]?(0|[1-9]\d{0,99}(_\d{3})*)", re.ASCII)
_FLOAT = Regex(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_NOT_FINITE = Regex(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_SAVED_AS = "$bare"
_SAVED_KEY = "$bare:"


class Bare:
    """An unquoted scalar whose spelling would be lost if only its value were kept."""

    spelling: str

    def __str__(self) -> str:
        return self.spelling


class BareInt(Bare, int):
    pass


class BareFloat(Bare, float):
    pass


class BareBool(Bare, int):
    """`True` or `FALSE`. Python allows no subclass of bool."""


class BareWord(Bare, str):
    """Text that YAML takes for something else: `no`, `~`, `.inf`, nothing at all, or a key such as `0`."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling

    def __bool__(self) -> bool:
        return SWITCHES.get(self.lower(), self not in NULLS)


def read_bare_key(text: str) -> str:
    return text if type(read_bare(text)) is str else BareWord(text)


def read_bare(text: str) -> Any:
    """What an unquoted scalar means. Anything doubtful, such as `20:00:00` or `0755`, stays text."""
    value: Bare
    if text in ("true", "false", "null"):
        return json.loads(text)
    if text.lower() in ("true", "false"):
        value = BareBool(text.lower() == "true")
    elif text in NULLS or text.lower() in SWITCHES or _NOT_FINITE.fullmatch(text):
        return BareWord(text)
    elif _INTEGER.fullmatch(text):
        if str(int(text)) == text:
            return int(text)
        value = BareInt(text)
    elif _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        if str(float(text)) == text:
            return float(text)
        value = BareFloat(text)
    else:
        return text
    value.spelling = text
    return value


def as_text(value: Any) -> str:
    """How a value appears on a command line or in a variable."""
    if value is None or isinstance(value, bool | list | tuple | dict):
        return json.dumps(plain(value))
    return str(value)


def plain(value: Any) -> Any:
    """The value in JSON's own types."""
    match value:
        case BareBool():
            return bool(value)
        case BareInt():
            return int(value)
        case BareFloat():
            return float(value)
        case BareWord():
            return value.spelling
        case dict():
            return {key: plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
    return value


def _save(value: Any) -> Any:
    match value:
        case Bare():
            return {_SAVED_AS: value.spelling}
        case dict():
            return {_SAVED_KEY * isinstance(key, Bare) + key: _save(item) for key, item in value.items()}
        case list() | tuple():
            return [_save(item) for item in value]
    return value


def _restore(value: Any) -> Any:
    match value:
        case dict() if value.keys() == {_SAVED_AS}:
            return read_bare(str(value[_SAVED_AS]))
        case dict():
            return {_restore_key(key): _restore(item) for key, item in value.items()}
        case list():
            return [_restore(item) for item in value]
    return value


def _restore_key(key: str) -> str:
    return BareWord(key.removeprefix(_SAVED_KEY)) if key.startswith(_SAVED_KEY) else key


def _single_value(value: Any) -> str:
    if isinstance(value, list | dict):
        raise ValueError("must be a single value; put quotes around text that starts with [ or { or holds ': '")
    if "\0" in (text := as_text(value)):
        raise ValueError("cannot hold a NUL character")
    return text


Value = Annotated[Any, BeforeValidator(_restore), PlainSerializer(_save)]
Text = Annotated[str, BeforeValidator(_single_value)]
