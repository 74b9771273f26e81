"""Writes YAML as a person would: with comments, with commands folded, and with no needless quotes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from runpack.base.regex import Regex
from runpack.recipe.values import read_bare
from runpack.recipe.words import join_command

_BARE = Regex(r"(?:-+(?=\w)|[\w/.$~+])[^\s#]*(?: [^\s#]+)*")
_BARE_IN_BRACES = Regex(r"-?[\w/.+][\w/.+=@-]*")
_WIDTH = 100


@dataclass(frozen=True)
class Missing:
    """A value that the user has to fill in. `build` refuses the placeholder."""

    line: int
    what: str
    placeholder: str = ""


@dataclass(frozen=True)
class Remarked:
    value: str
    remark: str


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]


@dataclass(frozen=True)
class FileText:
    text: str


def document(comments: list[str], sections: Mapping[str, Any]) -> str:
    """Empty sections are left out."""
    blocks = [[comment(text) for text in comments]]
    for key, value in sections.items():
        if value:
            lines = list(_entry(key, value))
            if len(lines) > 1 or len(blocks) == 1 or blocks[-1][-1].startswith(" "):
                blocks.append([])
            blocks[-1] += lines
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def comment(text: str) -> str:
    return f"# {''.join(character if character.isprintable() else ' ' for character in text)}".rstrip()


def _entry(key: str, value: Any) -> Iterator[str]:
    head, *rest = _value(value)
    yield f"{key}: {head}".rstrip()
    yield from (f"  {line}" if line else "" for line in rest)


def _value(value: Any) -> list[str]:
    """What follows the key on its line, and the lines below."""
    match value:
        case Missing():
            return [f"{value.placeholder}  {comment(f'TODO (line {value.line}): {value.what}')}".lstrip()]
        case Remarked():
            return [_scalar(value.value) + (f"  {comment(value.remark)}" if value.remark else "")]
        case Command():
            return _command(value.words)
        case FileText():
            return _file(value.text)
        case dict():
            return ["", *(line for key, item in value.items() for line in _entry(key, item))]
        case list():
            return [inline] if (inline := _inline(value)) else ["", *(line for item in value for line in _item(item))]
    return [_scalar(str(value))]


def _item(value: Any) -> list[str]:
    first, *rest = [inline] if (inline := _inline(value)) else _value(value)[isinstance(value, dict) :]
    return [f"- {first}", *(f"  {line}" for line in rest)]


def _inline(value: Any) -> str | None:
    items = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [None]
    if not all(isinstance(item, str) and _BARE_IN_BRACES.fullmatch(item) and item != "null" for item in items):
        return None
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {item}" for key, item in value.items()) + "}"
    return f"[{', '.join(value)}]"


def _scalar(text: str) -> str:
    if _BARE.fullmatch(text) and text.isprintable() and not re.search(r":( |$)|^null$", text):
        return text
    return _quoted(text)


def _quoted(text: str) -> str:
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=1 << 30).strip()


def _command(words: tuple[str, ...]) -> list[str]:
    if not "".join(words).isprintable():
        return ["", *(f"- {_scalar(word)}" for word in words)]
    if len(line := join_command(words)) < _WIDTH - 20:
        return [_scalar(line) if isinstance(read_bare(line), str) else _quoted(line)]
    rows: list[list[str]] = [[]]
    for word in words:
        starts_a_row = re.match(r"--|[\w.+/]+=", word) or (word.endswith(".py") and len(rows) > 1)
        if rows[-1] and (starts_a_row or len(" ".join(rows[-1])) > _WIDTH):
            rows.append([])
        rows[-1].append(word)
    return [">-", *map(join_command, rows)]


def _file(text: str) -> list[str]:
    text += "\n" * ("\n" not in text)  # a single line would be read as a path
    if (
        not text.endswith("\n")
        or text.endswith("\n\n")
        or not text.strip()
        or not re.sub("[\n\t]", "", text).isprintable()
    ):
        return [_scalar(text)]
    return ["|2" if text[0].isspace() else "|", *text[:-1].split("\n")]
