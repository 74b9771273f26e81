"""Values that remember where they came from.

A value is a plain string in which one private-use character stands for each symbol. So it can be joined,
split into words and parsed again by a second shell, and still be written out as a template in the end.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from runpack.base.regex import Regex
from runpack.importer.remarks import Refusal

_FIRST, _LAST = 0xF0000, 0x10FFFD
MARK = Regex(f"[{chr(_FIRST)}-{chr(_LAST)}]")
GLOB = "glob({})"
_DEEPEST_FORMULA = 6
_PLAIN = Regex(r"(?:-(?=[0-9]))?[\w./:,@%+][\w./:,@%+=-]*")

Kind = Literal[
    "setting",  # a value that the script gives to a variable: a param
    "derived",  # a loop's value, or a piece cut out of a setting: fixed, unless a sweep varies it
    "inherited",  # a variable or argument that the script reads and nobody sets
    "unknown",  # only a real run could tell
    "node",  # the name of a node other than the first
    "secret",
    "count",  # of nodes, GPUs or tasks
    "builtin",  # a name in runpack's templates
    "batch",  # a task's variable, read in the batch shell
    "config",  # the path of a generated file; the operand is its text
    "axis",  # a value that differs between the points of a sweep
    "formula",  # `name` is a Jinja expression with a {} for each operand
    "list",  # the same, giving several words
]


@dataclass(frozen=True)
class Symbol:
    kind: Kind
    name: str
    known: str | None = None
    line: int = 0
    why: str = ""
    operands: tuple[str, ...] = ()
    source: str = ""  # what an unknown comes from, so that two from different things are not taken for one
    is_unset: bool = False  # a count that Slurm exports only if it was asked for in that way


def is_plain(value: str) -> bool:
    """Whether a symbol can stand for `value`, since no shell would treat it specially."""
    return bool(_PLAIN.fullmatch(value))


class Symbols:
    def __init__(self) -> None:
        self._marks: dict[Symbol, str] = {}
        self._symbols: dict[str, Symbol] = {}
        self._depths: dict[str, int] = {}
        self.names: dict[str, str] = {}  # for an unknown, the variable that first held it
        self.words: dict[str, tuple[str, ...]] = {}  # what a mark is split into, where it is not quoted
        self.lengths: dict[tuple[str, ...], str] = {}  # the count that stands for the number of such words
        self.tested: dict[str, int] = {}  # the marks that chose a branch, and where
        self.pinned: dict[str, int] = {}  # those that other values were cut from: they cannot change alone

    def __getitem__(self, mark: str) -> Symbol:
        return self._symbols[mark]

    def mark(self, symbol: Symbol) -> str:
        if symbol not in self._marks:
            if len(self._marks) > _LAST - _FIRST:
                raise Refusal(symbol.line, "the script computes too many values", "Import it with shorter loops.")
            self._marks[symbol] = chr(_FIRST + len(self._marks))
            self._symbols[self._marks[symbol]] = symbol
        return self._marks[symbol]

    def unknown(self, line: int, why: str, name: str = "", source: str = "") -> str:
        return self.mark(Symbol("unknown", name, line=line, why=why, source=self.filled(source)))

    def derived(self, name: str, value: str, line: int) -> str:
        return self.mark(Symbol("derived", name, value, line)) if is_plain(value) else value

    def formula(self, kind: Kind, template: str, operands: tuple[str, ...], known: str | None, line: int) -> str:
        depth = 1 + max((self._depths.get(mark, 0) for mark in MARK.findall("".join(operands))), default=0)
        if depth > _DEEPEST_FORMULA:
            self.pin("".join(operands), line)
            return self.unknown(line, "the result of a long calculation") if known is None else known
        mark = self.mark(Symbol(kind, template, known, operands=operands))
        self._depths[mark] = depth
        return mark

    def lone(self, text: str) -> Symbol | None:
        return self._symbols.get(text)

    def pattern(self, text: str) -> str | None:
        """What `text` matches, if it is a glob."""
        symbol = self.lone(text)
        return symbol.operands[0] if symbol and symbol.name == GLOB else None

    def leaves(self, text: str) -> Iterator[str]:
        """The marks that `text` rests on, formulas aside."""
        for mark in MARK.findall(text):
            if operands := self[mark].operands:
                yield from self.leaves("".join(operands))
            else:
                yield mark

    def filled(self, text: str) -> str:
        """`text` with every value that is known put in."""
        return MARK.sub(lambda mark: mark[0] if (known := self[mark[0]].known) is None else known, text)

    def known(self, text: str) -> str | None:
        return None if MARK.search(text := self.filled(text)) else text

    def test(self, text: str, line: int) -> str | None:
        """The value, for choosing a branch."""
        self.tested.update({mark: line for mark in self.leaves(text) if mark not in self.tested})
        return self.known(text)

    def pin(self, text: str, line: int) -> str | None:
        """The value, for a use that will not follow a later change. With `line` 0, nobody needs to be told."""
        self.pinned.update({mark: self.pinned.get(mark) or line for mark in self.leaves(text)})
        return self.known(text)

    def shown(self, text: str) -> str:
        """For a message."""
        return MARK.sub(lambda mark: _shown(self[mark[0]]), self.filled(text))


def _shown(symbol: Symbol) -> str:
    return f"${symbol.name}" if symbol.name.isidentifier() else "..."
