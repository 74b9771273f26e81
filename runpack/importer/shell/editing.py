"""The expansions that edit a value: `${x%.*}`, `${x//a/b}`, `${x:1:2}`, `${x^^}`."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from runpack.importer.shell import tree
from runpack.importer.shell.symbols import MARK

if TYPE_CHECKING:
    from runpack.importer.shell.machine import Shell


def edit(shell: Shell, part: tree.Parameter, value: str, operands: list[str]) -> str:
    symbols = shell.symbols
    known = [text for each in (value, *operands) if (text := symbols.pin(each, part.line)) is not None]
    if len(known) <= len(operands) or part.operator in "@*":
        return symbols.unknown(part.line, f"${{{part.name}{part.operator}...}}", source=value + "".join(operands))
    shell.spend(part.line, len(known[0]) ** 2 // (1 if part.operator[0] == "/" else 50))
    result = _edited(part.operator, *known)
    return symbols.derived(f"{part.name}_part", result, part.line) if MARK.search(value) else result


def _edited(operator: str, value: str, first: str, second: str | None = None) -> str:
    if operator == ":":
        rest = value[int(first) :]
        return rest if second is None else rest[: int(second)]
    if operator[0] in "^,":
        count = len(value) if len(operator) == 2 else 1
        return (value[:count].upper() if operator[0] == "^" else value[:count].lower()) + value[count:]
    if operator in ("/", "//"):
        return _replaced(value, first, second or "", everywhere=operator == "//")
    lengths = range(len(value) + 1)
    for length in reversed(lengths) if len(operator) == 2 else lengths:
        cut = length if operator[-1] == "#" else len(value) - length
        if operator[-1] == "#" and fnmatchcase(value[:cut], first):
            return (second or "") + value[cut:]
        if operator[-1] == "%" and fnmatchcase(value[cut:], first):
            return value[:cut] + (second or "")
    return value


def _replaced(value: str, pattern: str, new: str, everywhere: bool) -> str:
    result, start = "", 0
    while start < len(value):
        end = next((end for end in range(len(value), start, -1) if fnmatchcase(value[start:end], pattern)), None)
        if end and not everywhere:
            return result + new + value[end:]
        result += new if end else value[start]
        start = end or start + 1
    return result
