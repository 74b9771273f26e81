"""Writes words for bash so that text stays text: it never runs, expands or starts a new line."""

from __future__ import annotations

import functools
import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from runpack.base import hostpath
from runpack.base.files import is_within
from runpack.base.regex import Regex

_PLAIN = Regex(r"[\w@%+=:,./-]+", re.ASCII)
_WIDTH = 100


class ShellCode(str):
    """Shell text that is written as it is."""


@dataclass(frozen=True)
class ScriptPath:
    """A host path, as the job script names it: below one of its variables, or absolute."""

    variable: str | None
    rest: str = ""

    @classmethod
    def of(cls, path: str | Path, **known: Path) -> ScriptPath:
        for variable, folder in known.items():
            if is_within(path, folder):
                return cls(variable, str(path)[len(str(folder)) + 1 :])
        return cls(None, str(path))

    @property
    def word(self) -> ShellCode:
        return self.within("", "")

    def within(self, before: str, after: str) -> ShellCode:
        """One word: this path with a text on either side."""
        if not self.variable:
            return ShellCode(quote(before + self.rest + after))
        after = f"/{self.rest}{after}" if self.rest else after
        if all(not text or _PLAIN.fullmatch(text) for text in (before, after)):
            return ShellCode(f'"{before}${self.variable}{after}"')
        return ShellCode(f'{quote(before) if before else ""}"${self.variable}"{quote(after) if after else ""}')


@functools.lru_cache(maxsize=1024, typed=True)  # the points of a sweep share most of their words
def quote(text: str) -> str:
    if isinstance(text, ShellCode):
        return text
    if text.isprintable() and not re.search("['\\\\\u2018-\u201f]|^~", text):
        # A bare comma in an array, or a word such as `done`, means nothing to bash but alarms shellcheck.
        return f"'{text}'" if "," in text or text in ("do", "done", "then", "fi", "esac") else shlex.quote(text)
    return "$'" + "".join(map(_escape, os.fsencode(text))) + "'"


def with_variables(path: str) -> ShellCode:
    """For an assignment. Only its variables are left to the shell."""

    def word(part: str | hostpath.Variable) -> str:
        if isinstance(part, str):
            return part and quote(part)
        return (
            f"${{{part.name}:?}}" if part.default is None else f"${{{part.name}:-{''.join(map(word, part.default))}}}"
        )

    return ShellCode("".join(map(word, hostpath.parts_of(path, "the site"))))


def line(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def array(name: str, words: Iterable[str], one_per_line: bool = False) -> str:
    """`name=(...)`, on one line if it fits, and otherwise with each option beside its values."""
    quoted = [quote(word) for word in words]
    if sum(len(word) + 1 for word in quoted) < _WIDTH - len(name):
        return f"{name}=({' '.join(quoted)})"
    rows: list[str] = []
    for word in quoted:
        starts_row = one_per_line or not rows or word.lstrip("$'").startswith("--")
        if starts_row or (" " in rows[-1] and len(rows[-1]) + len(word) > _WIDTH):
            rows.append(word)
        else:
            rows[-1] += " " + word
    return f"{name}=(\n" + "".join(f"    {row}\n" for row in rows) + ")"


@functools.cache
def library(package: str, name: str) -> str:
    """A shell file of a package, to be pasted into a script."""
    text = resources.files(package).joinpath(name).read_text()
    return "".join(row for row in text.splitlines(keepends=True) if not row.startswith(("#!", "# shellcheck")))


def _escape(byte: int) -> str:
    named = {ord("\n"): r"\n", ord("\t"): r"\t", ord("\\"): r"\\", ord("'"): r"\'"}
    return named.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")
