"""`[ ]`, `[[ ]]` and the patterns of `case`."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from runpack.base.regex import Regex
from runpack.importer.shell import expansion, tree
from runpack.importer.shell.arithmetic import calculate
from runpack.importer.shell.state import Doubt, Status
from runpack.importer.shell.symbols import MARK

if TYPE_CHECKING:
    from runpack.importer.shell.machine import Shell

_NUMERIC = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BINARY = {*_NUMERIC, "=", "==", "!=", "=~", "<", ">", "-nt", "-ot", "-ef"}
# Python's matcher can take forever on a repeat inside a repeat, or on many repeats in a row.
_RISKY_REGEX = Regex(r"\)[*+{]|\[:|([*+{].*){4}")
_LONGEST_MATCHED = 200


def negated(status: Status) -> Status:
    if isinstance(status, Doubt):
        return replace(status, presumed=None if status.presumed is None else int(not status.presumed))
    return int(not status)


def combined(left: Status, right: Status, both: bool) -> Status:
    """`left && right`, or `left || right`."""
    if not both:
        return negated(combined(negated(left), negated(right), both=True))
    doubts = [side for side in (left, right) if isinstance(side, Doubt)]
    if any(isinstance(side, int) and side for side in (left, right)) or not doubts:
        return int(any(isinstance(side, int) and side for side in (left, right)))
    presumed = [doubt.presumed for doubt in doubts]
    names = tuple(name for doubt in doubts for name in doubt.variables)
    varies = any(doubt.varies for doubt in doubts)
    return Doubt(doubts[0].line, 1 if any(presumed) else None if None in presumed else 0, names, varies)


def decide(shell: Shell, texts: Sequence[str], holds: Callable[..., bool], line: int) -> Status:
    symbols = shell.symbols
    symbols.test("".join(texts), line)
    texts = [symbols.filled(text) for text in texts]
    missing = [symbols[mark] for mark in MARK.findall("".join(texts))]
    if not missing:
        return int(not holds(*texts))
    if all(symbol.kind == "inherited" for symbol in missing):
        presumed = int(not holds(*(MARK.sub("", text) for text in texts)))
        return Doubt(line, presumed, tuple(symbol.name for symbol in missing))
    leaves = (symbols[mark] for mark in symbols.leaves("".join(texts)))
    return Doubt(line, varies=any(symbol.kind == "builtin" and "rank" in symbol.name for symbol in leaves))


def bracket(shell: Shell, words: Sequence[str], line: int) -> Status:
    return _Condition(shell, list(words), line, extended=False).status()


def double_bracket(shell: Shell, test: tree.Test) -> Status:
    words: list[str] = []
    for word in test.words:
        is_pattern = bool(words) and words[-1] in ("=", "==", "!=")
        words.append((expansion.pattern if is_pattern else expansion.text)(shell, word))
        if words[-2:-1] == ["=~"] and word.source[0] in "\"'":
            words[-1] = re.escape(shell.symbols.filled(words[-1]))
    return _Condition(shell, words, test.line, extended=True).status()


class _Condition:
    def __init__(self, shell: Shell, words: list[str], line: int, extended: bool) -> None:
        self._shell, self._words, self._line, self._extended = shell, words, line, extended

    def status(self) -> Status:
        try:
            status = self._any() if self._words else 1
        except (IndexError, re.error):
            return 2
        return 2 if self._words else status

    def _any(self) -> Status:
        status = self._all()
        while self._skip("||", "-o"):
            status = combined(status, self._all(), both=False)
        return status

    def _all(self) -> Status:
        status = self._one()
        while self._skip("&&", "-a"):
            status = combined(status, self._one(), both=True)
        return status

    def _one(self) -> Status:
        words = self._words
        if len(words) > 2 and words[1] in _BINARY:
            return self._compare(words.pop(0), words.pop(0), words.pop(0))
        if len(words) > 1 and self._skip("!"):
            return negated(self._one())
        if len(words) > 1 and self._skip("("):
            status = self._any()
            return status if self._skip(")") else 2
        if len(words) == 1 or not re.fullmatch(r"-[a-zA-Z]", words[0]):
            return self._is_filled(words.pop(0))
        flag, operand = words.pop(0), words.pop(0)
        if flag == "-v":
            return self._is_filled(self._shell.element(operand, "0", self._line) or "")
        if flag in ("-n", "-z"):
            return self._is_filled(operand) if flag == "-n" else negated(self._is_filled(operand))
        shell = self._shell
        exists = flag in ("-e", "-f", "-r") and (operand in shell.trace.files or shell.world.has_script(shell, operand))
        return 0 if exists else Doubt(self._line)

    def _is_filled(self, text: str) -> Status:
        if MARK.sub("", text):
            return 0
        for symbol in (self._shell.symbols[mark] for mark in text):
            if symbol.is_unset:
                return int(len(text) == 1)
            if symbol.kind not in ("inherited", "unknown") or symbol.name in self._shell.trace.needed:
                return 0
        return decide(self._shell, [text], bool, self._line)

    def _compare(self, left: str, sign: str, right: str) -> Status:
        shell, line = self._shell, self._line
        if sign in _NUMERIC:
            sides = [calculate(shell, side, line) if self._extended else side for side in (left, right)]
            return decide(shell, sides, lambda *texts: self._holds_for_numbers(sign, texts), line)
        if sign in ("=", "==", "!="):
            status = decide(shell, [left, right], fnmatchcase if self._extended else operator.eq, line)
            return negated(status) if sign == "!=" else status
        if sign in ("<", ">"):
            return decide(shell, [left, right], operator.lt if sign == "<" else operator.gt, line)
        shell.state.variables["BASH_REMATCH"] = shell.symbols.unknown(line, "what =~ matched")
        subject, regex = shell.symbols.filled(left), shell.symbols.filled(right)
        if sign != "=~" or _RISKY_REGEX.search(regex) or len(subject) > _LONGEST_MATCHED:
            return Doubt(line)
        return decide(shell, [left, right], lambda text, regex: bool(re.search(regex, text)), line)

    def _holds_for_numbers(self, sign: str, texts: Sequence[str]) -> bool:
        texts = [text.strip() or "0" * self._extended for text in texts]
        return all(re.fullmatch(r"[-+]?[0-9]{1,19}", text) for text in texts) and _NUMERIC[sign](*map(int, texts))

    def _skip(self, *texts: str) -> bool:
        return bool(self._words) and self._words[0] in texts and bool(self._words.pop(0))
