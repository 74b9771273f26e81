"""Paths as people write them in recipes, sites and flags."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.regex import Regex

_DOLLAR = Regex(
    r"""\$(?: (?P<named>[A-Za-z_]\w*)
           | \{(?P<braced>[A-Za-z_]\w*) (?: :- (?P<default>(?:\$\{[^{}]*\}|[^{}])*) )? \}
           | (?P<unknown>[{(])
           | \$ )""",
    re.ASCII | re.VERBOSE,
)


class Variable(NamedTuple):
    name: str
    default: list[str | Variable] | None


def expand(text: str, base: Path, where: str) -> Path:
    """Expand `~` and variables, and make the path absolute. Symlinks stay as they are."""

    def value(part: str | Variable) -> str:
        if isinstance(part, str):
            return part
        if not os.environ.get(part.name) and part.default is None:
            raise RunpackError(f"{where}: ${part.name} is not set", "Export it, or write the path in full. $$ is a $.")
        return os.environ.get(part.name) or "".join(map(value, part.default or ()))

    return absolute("".join(map(value, parts_of(text, where))), base)


def parts_of(text: str, where: str) -> Iterator[str | Variable]:
    """Its texts, with `~` expanded, and its variables: `$NAME`, `${NAME}` or `${NAME:-default}`."""
    text, start = os.path.expanduser(text), 0
    for found in _DOLLAR.finditer(text):
        if found["unknown"]:
            raise RunpackError(
                f"{where}: cannot expand {text[found.start() :]}",
                "A path can hold ~, $NAME and ${NAME:-default}, but no command or template. $$ is a $.",
            )
        yield text[start : found.start()]
        name, default, start = found["named"] or found["braced"], found["default"], found.end()
        yield Variable(name, None if default is None else list(parts_of(default, where))) if name else "$"
    yield text[start:]


def typed(text: str | os.PathLike[str], where: str) -> Path:
    """A path from a flag or a variable. The shell has expanded it already, except after `=~`."""
    if text == "":
        raise RunpackError(f"{where}: the path is empty", "Is a variable in it not set? This folder is `.`")
    return absolute(os.path.expanduser(text), current_folder())


def absolute(text: str | Path, base: Path) -> Path:
    path = base / text
    if ".." in path.parts and os.path.realpath(os.path.normpath(path)) != os.path.realpath(path):
        return Path(os.path.realpath(path))  # `link/..` is not the folder that holds the link
    return Path("/" + os.path.normpath(path).lstrip("/"))


def unfollowed(path: Path) -> Path:
    """Its real path, except that a symlink at its end stays one."""
    return Path(os.path.realpath(path.parent), path.name)


def holds_home(folder: Path) -> bool:
    return is_within(os.path.realpath(os.path.expanduser("~")), folder) or folder == Path("/")


def hugging_face_home() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("HF_HOME") or f"{cache}/huggingface").expanduser().absolute()


def current_folder() -> Path:
    """The current folder by the name that the shell shows, which is the name in the user's own files."""
    shown = os.environ.get("PWD", "")
    if shown.startswith("/") and os.path.realpath(shown) == os.getcwd():
        return absolute(shown, Path("/"))
    return Path.cwd()
