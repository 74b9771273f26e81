"""The syntax tree of a script."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from runpack.base.regex import Regex

_ASSIGNMENT = Regex(r"[A-Za-z_]\w*(\[.*?\])?\+?=", re.ASCII)
_KEYED_ITEM = Regex(r"\[.*?\]=")


@dataclass(frozen=True)
class Text:
    text: str
    quoted: bool


@dataclass(frozen=True)
class Parameter:
    name: str
    quoted: bool
    line: int
    prefix: str = ""  # `#` or `!`
    index: Word | None = None
    operator: str = ""
    operands: tuple[Word, ...] = ()


@dataclass(frozen=True)
class Arithmetic:
    formula: Word
    quoted: bool


@dataclass(frozen=True)
class Substitution:
    body: Node
    source: str
    quoted: bool
    line: int


@dataclass(frozen=True)
class Items:
    """The `(a b)` of an array's assignment."""

    words: tuple[Word, ...]


Part = Text | Parameter | Arithmetic | Substitution | Items


@dataclass(frozen=True)
class Word:
    parts: tuple[Part, ...]
    source: str
    line: int

    def as_assignment(self, in_array: bool = False) -> tuple[Word, Word] | None:
        """The two sides of `name=value`, or of `[key]=value` in an array."""
        if (_KEYED_ITEM if in_array else _ASSIGNMENT).match(self.source):
            for at, part in enumerate(self.parts):
                if isinstance(part, Text) and not part.quoted and "=" in part.text:
                    left, _, right = part.text.partition("=")
                    return (
                        replace(self, parts=(*self.parts[:at], Text(left, False))),
                        replace(self, parts=(Text(right, False), *self.parts[at + 1 :])),
                    )
        return None


@dataclass(frozen=True)
class Redirect:
    operator: str  # with its descriptor, as in `2>`
    target: Word  # for a heredoc, its body


@dataclass(frozen=True)
class Command:
    words: tuple[Word, ...]
    redirects: tuple[Redirect, ...]
    line: int


@dataclass(frozen=True)
class Test:
    """`[[ ... ]]`"""

    words: tuple[Word, ...]
    line: int


@dataclass(frozen=True)
class Calculation:
    """`(( ... ))`"""

    formula: Word


@dataclass(frozen=True)
class Block:
    statements: tuple[Node, ...]
    is_subshell: bool = False


@dataclass(frozen=True)
class Redirected:
    body: Node
    redirects: tuple[Redirect, ...]


@dataclass(frozen=True)
class Chain:
    left: Node
    operator: str  # `&&` or `||`
    right: Node


@dataclass(frozen=True)
class Pipeline:
    stages: tuple[Node, ...]


@dataclass(frozen=True)
class Not:
    body: Node


@dataclass(frozen=True)
class Background:
    body: Node


@dataclass(frozen=True)
class If:
    condition: Node
    then: Node
    otherwise: Node


@dataclass(frozen=True)
class For:
    variable: str
    values: tuple[Word, ...] | None  # None for the script's arguments
    body: Node
    line: int


@dataclass(frozen=True)
class While:
    condition: Node
    body: Node
    line: int
    update: Calculation | None = None


@dataclass(frozen=True)
class Arm:
    patterns: tuple[Word, ...]
    body: Node
    ending: str


@dataclass(frozen=True)
class Case:
    subject: Word
    arms: tuple[Arm, ...]


@dataclass(frozen=True)
class Function:
    name: str
    body: Node


Node = (
    Command | Test | Calculation | Block | Redirected | Chain | Pipeline | Not | Background | If | For | While | Case
) | Function
