"""`$(( ))`. A sum of settings and counts stays a formula, so that it follows them."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from runpack.base.regex import Regex
from runpack.importer.shell.symbols import MARK

if TYPE_CHECKING:
    from runpack.importer.shell.machine import Shell


def _divide(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_LEVELS: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"||": lambda left, right: bool(left or right)},
    {"&&": lambda left, right: bool(left and right)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": lambda left, right: left << right % 64, ">>": lambda left, right: left >> right % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": lambda left, right: left - right * _divide(left, right)},
    {"**": lambda left, right: pow(left, right, 1 << 64)},
)
_BINARY = {sign: (level, function) for level, signs in enumerate(_LEVELS) for sign, function in signs.items()}
_IN_JINJA = {"+": "+", "-": "-", "*": "*", "/": "//", "%": "%"}
_TOKEN = Regex(rf"(?:[\w#]|{MARK.pattern})+(?:\[[^\]]*\])?|\+\+|--|\*\*|<<|>>|&&|\|\||[-+*/%<>=!]=|\S")
_VARIABLE = Regex(r"([A-Za-z_]\w*)(?:\[(.*)\])?")
_DECIMAL = Regex(r"0|[1-9][0-9]{0,17}")


def calculate(shell: Shell, formula: str, line: int) -> str:
    """A number, or the mark of a symbol."""
    shell.spend(line, len(formula))
    try:
        return _Calculator(shell, formula, line).result()
    except (ValueError, IndexError, ZeroDivisionError):
        return shell.symbols.unknown(line, "arithmetic that bash cannot do")


class _Calculator:
    def __init__(self, shell: Shell, formula: str, line: int) -> None:
        self._shell, self._symbols, self._line = shell, shell.symbols, line
        self._tokens = ["", "", *reversed(_TOKEN.findall(formula))]

    def result(self) -> str:
        value = self._assignment() if self._tokens[-1] else "0"
        while self._skip(","):
            value = self._assignment()
        if self._tokens[-1]:
            raise ValueError
        return value

    def _assignment(self) -> str:
        if _VARIABLE.fullmatch(self._tokens[-1]) and self._tokens[-2] in ("=", "+=", "-=", "*=", "/=", "%="):
            name, sign = self._tokens.pop(), self._tokens.pop()[:-1]
            value = self._assignment()
            return self._store(name, self._apply(sign, self._value(name), value) if sign else value)
        condition = self._binary(0)
        if not self._skip("?"):
            return condition
        then = self._assignment()
        self._expect(":")
        otherwise, known = self._assignment(), self._symbols.test(condition, self._line)
        return self._unknown(condition + then + otherwise) if known is None else then if int(known) else otherwise

    def _binary(self, lowest: int) -> str:
        left = self._unary()
        while (sign := self._tokens[-1]) in _BINARY and (level := _BINARY[sign][0]) >= lowest:
            self._tokens.pop()
            left = self._apply(sign, left, self._binary(level + (sign != "**")))
        return left

    def _unary(self) -> str:
        token = self._tokens.pop()
        if token == "(":
            value = self._assignment()
            self._expect(")")
            return value
        if token in ("-", "+", "!"):
            return self._apply("==" if token == "!" else token, "0", self._unary())
        if token in ("++", "--"):
            name = self._tokens.pop()
            return self._store(name, self._apply(token[0], self._value(name), "1"))
        value = self._value(token)
        if self._tokens[-1] in ("++", "--"):
            self._store(token, self._apply(self._tokens.pop()[0], value, "1"))
        return value

    def _value(self, token: str) -> str:
        if variable := _VARIABLE.fullmatch(token):
            text = self._shell.element(variable[1], variable[2] or "0", self._line)
            return calculate(self._shell, text or "0", self._line)
        if (symbol := self._symbols.lone(token)) and _DECIMAL.fullmatch(symbol.known or "0"):
            return token
        if (digits := self._symbols.pin(token, self._line)) is None:
            return self._unknown(token)
        base, _, digits = digits.rpartition("#")
        return str(int(digits, int(base) if base else 8 if re.match(r"0\d", digits) else 0))

    def _apply(self, sign: str, left: str, right: str) -> str:
        numbers = [int(known) for side in (left, right) if (known := self._symbols.known(side)) is not None]
        result = None
        if len(numbers) == 2:
            result = str((int(_BINARY[sign][1](*numbers)) + (1 << 63)) % (1 << 64) - (1 << 63))
        if not MARK.search(left + right):
            return str(result)
        is_late = any(self._symbols[mark].kind == "builtin" for mark in self._symbols.leaves(left + right))
        # Jinja and bash round negative numbers differently.
        if sign in _IN_JINJA and not is_late and (sign in "+-*" or min(numbers, default=0) >= 0):
            return self._symbols.formula("formula", f"{{}} {_IN_JINJA[sign]} {{}}", (left, right), result, self._line)
        is_test = _BINARY[sign][0] in (0, 1, 5, 6)
        (self._symbols.test if is_test else self._symbols.pin)(left + right, self._line)
        return result or self._unknown(left + sign + right)

    def _store(self, name: str, value: str) -> str:
        self._shell.assign(name, self._symbols.pin(value, self._line) or value, self._line)
        return value

    def _unknown(self, source: str) -> str:
        return self._symbols.unknown(self._line, "arithmetic on a value that is known only in the job", source=source)

    def _skip(self, token: str) -> bool:
        return self._tokens[-1] == token and bool(self._tokens.pop())

    def _expect(self, token: str) -> None:
        if not self._skip(token):
            raise ValueError
