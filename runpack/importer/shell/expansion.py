"""Expands words: braces, `~`, variables, substitutions, word splitting and globs."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from runpack.base.regex import Regex
from runpack.importer.shell import tree
from runpack.importer.shell.arithmetic import calculate
from runpack.importer.shell.editing import edit
from runpack.importer.shell.symbols import GLOB, MARK
from runpack.importer.shell.tree import Text, Word

if TYPE_CHECKING:
    from runpack.importer.shell.machine import Shell

_BRACES = Regex(r"\{(?:([^{}]*,[^{}]*)|(-?\d{1,9})\.\.(-?\d{1,9})(?:\.\.-?(\d{1,9}))?)\}")
_NARROW_WILDCARD = Regex(r"\?|\[!?(\d{1,10}|\w-\w)\]")
_FILE_NAME = Regex(r"[^:\s]*(/[^:\s/]*|\.\w+)")


@dataclass(frozen=True)
class _Piece:
    text: str
    quoted: bool
    splits: bool = False
    starts_a_word: bool = False  # each item of "$@" after the first


def fields(shell: Shell, word: Word) -> list[str]:
    """The arguments that a word of a command becomes."""
    found = []
    for variant in _braces(shell, word):
        for pieces in _split(shell, list(_pieces(shell, variant))):
            plain = "".join(piece.text for piece in pieces)
            if _is_glob(shell, pieces):
                plain = shell.symbols.formula("list", GLOB, (_as_pattern(pieces),), None, word.line)
            found.append(plain)
    return found


def text(shell: Shell, word: Word) -> str:
    """The word as one value, as on the right of an assignment."""
    return "".join(" " * piece.starts_a_word + piece.text for piece in _pieces(shell, word))


def pattern(shell: Shell, word: Word) -> str:
    return _as_pattern(list(_pieces(shell, word)))


def _is_glob(shell: Shell, pieces: list[_Piece]) -> bool:
    """Whether it is meant to find files. Bash leaves others as they are: --skip=*, a URL's query, .[dev]."""
    plain = "".join(piece.text for piece in pieces)
    bare = "".join("x" if piece.quoted else piece.text for piece in pieces)
    if re.match(r"-|[^/]*=", plain):
        return False
    return "*" in bare or bool(_NARROW_WILDCARD.search(bare) and _FILE_NAME.fullmatch(shell.symbols.shown(plain)))


def _as_pattern(pieces: list[_Piece]) -> str:
    return "".join(glob.escape(piece.text) if piece.quoted else piece.text for piece in pieces)


def _braces(shell: Shell, word: Word) -> Iterator[Word]:
    if "{" not in word.source:
        yield word
        return
    numbered = enumerate(word.parts)
    pending = ["".join(p.text if isinstance(p, Text) and not p.quoted else f"\0{n}\0" for n, p in numbered)]
    while pending:
        outline = pending.pop()
        if not (braces := _BRACES.search(outline)):
            pieces = enumerate(outline.split("\0"))
            yield replace(word, parts=tuple(word.parts[int(p)] if n % 2 else Text(p, False) for n, p in pieces))
            continue
        choices = braces[1].split(",") if braces[1] else _range(shell, braces, word.line)
        shell.spend(word.line, len(choices) * (100 + len(outline)))
        pending += [outline[: braces.start()] + choice + outline[braces.end() :] for choice in reversed(choices)]


def _range(shell: Shell, braces: re.Match[str], line: int) -> list[str]:
    ends = braces.group(2, 3)
    first, last, step = int(ends[0]), int(ends[1]), int(braces[4] or 1) or 1
    numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    shell.spend(line, 100 * len(numbers))
    width = max(map(len, ends)) if any(re.match(r"-?0\d", end) for end in ends) else 0
    return [f"{number:0{width}}" for number in numbers]


def _split(shell: Shell, pieces: list[_Piece]) -> list[list[_Piece]]:
    separators = shell.state.variables.get("IFS")
    separators = shell.symbols.filled(separators) if isinstance(separators, str) else " \t\n"
    words: list[list[_Piece]] = [[]]
    for piece in pieces:
        chunks = [piece.text]
        if piece.splits and separators:
            is_usual = separators.isspace()
            value = piece.text if is_usual else shell.symbols.pin(piece.text, shell.line) or piece.text
            value = MARK.sub(lambda mark: separators[0].join(shell.symbols.words.get(mark[0], mark[0])), value)
            chunks = re.split(f"[{re.escape(separators)}]+", value)
        for number, chunk in enumerate(chunks):
            if number or piece.starts_a_word:
                words.append([])
            if chunk or piece.quoted:
                words[-1].append(_Piece(chunk, piece.quoted))
    return [word for word in words if word]


def _pieces(shell: Shell, word: Word) -> Iterator[_Piece]:
    for number, part in enumerate(word.parts):
        match part:
            case Text(text=value, quoted=False) if not number and re.match(r"~(/|$)", value):
                pieces = [_Piece(shell.element("HOME", "0", word.line) or "", True), _Piece(value[1:], False)]
            case Text():
                pieces = [_Piece(part.text, part.quoted)]
            case tree.Arithmetic():
                pieces = [_Piece(calculate(shell, text(shell, part.formula), word.line), part.quoted)]
            case tree.Substitution():
                pieces = [_Piece(shell.output_of(part), part.quoted, splits=not part.quoted)]
            case tree.Parameter():
                pieces = _parameter(shell, part)
            case tree.Items():
                pieces = []
        shell.spend(word.line, sum(10 + len(piece.text) for piece in pieces))
        yield from pieces


def _parameter(shell: Shell, part: tree.Parameter) -> list[_Piece]:
    name, line, symbols = part.name, part.line, shell.symbols
    index = text(shell, part.index) if part.index else name if name in ("@", "*") else "0"
    is_many = index in ("@", "*")
    if part.prefix == "!" and not is_many:
        name = symbols.pin(shell.element(name, index, line) or "", line) or ""
        if not name.isalnum() and not name.isidentifier():
            return [_Piece(symbols.unknown(line, f"the variable that ${part.name} names"), True)]
    if is_many:
        array = shell.array(name, line)
        values = list(array if part.prefix == "!" else array.values())
    else:
        values = [] if (value := shell.element(name, index, line)) is None else [value]

    if part.operator[-1:] in ("-", "=", "+", "?"):
        if (chosen := _default(shell, part, values)) is not None:
            return chosen
    elif part.prefix == "#":
        values = [_length(shell, values, is_many, line)]
    elif part.operator == ":" and is_many:
        values = _slice(shell, part, [shell.state.name, *values] if name == index else values)
    elif part.operator:
        operands = [pattern(shell, part.operands[0]), *(text(shell, word) for word in part.operands[1:])]
        if part.operator == ":":
            operands = [calculate(shell, text(shell, word), line) for word in part.operands]
        values = [edit(shell, part, value, operands) for value in values]
    if not is_many or (index == "*" and part.quoted):
        separator = shell.state.variables.get("IFS")
        values = [(symbols.filled(separator)[:1] if isinstance(separator, str) else " ").join(values)]
    return [_Piece(value, part.quoted, not part.quoted, number > 0) for number, value in enumerate(values)]


def _default(shell: Shell, part: tree.Parameter, values: list[str]) -> list[_Piece] | None:
    """What `${x:-y}` and its kin give in place of the value, if anything."""
    value, sign = "".join(values), part.operator[-1]
    symbol = shell.symbols.lone(value)
    if sign == "?":
        shell.trace.needed |= {symbol.name} if symbol and symbol.kind == "inherited" else set()
        return None
    is_inherited = bool(symbol and symbol.kind == "inherited" and symbol.name not in shell.trace.needed)
    is_unset = is_inherited or bool(symbol and symbol.is_unset)
    is_set = bool(value if ":" in part.operator else values) and not is_unset
    if is_inherited and part.name.endswith("SCRATCH"):  # which a cluster may well set
        shell.note(part.line, "todo", f"${part.name} is taken to be unset.")
    if sign == "+" and symbol and symbol.kind == "unknown":
        why = f'"{shell.symbols.shown(text(shell, part.operands[0]))}" if ${part.name} has a value, else nothing'
        return [_Piece(shell.symbols.unknown(part.line, why, f"{part.name}_words", value), part.quoted)]
    if is_set != (sign == "+"):
        if is_inherited and symbol and not symbol.name.isdecimal():
            shell.note(part.line, "todo", f"${symbol.name} is taken to be unset.")
        return None if is_set else [_Piece("", part.quoted)]
    pieces = [replace(piece, splits=not piece.quoted) for piece in _pieces(shell, part.operands[0])]
    if is_inherited and len(pieces) == 1 and part.name.isidentifier():
        pieces = [replace(pieces[0], text=shell.world.assigned(part.name, pieces[0].text, part.line))]
    if sign == "=":
        shell.assign(part.name, "".join(piece.text for piece in pieces), part.line)
    return pieces or [_Piece("", part.quoted)]


def _length(shell: Shell, values: list[str], is_many: bool, line: int) -> str:
    symbols = shell.symbols
    if is_many and tuple(values) in symbols.lengths:
        return symbols.lengths[tuple(values)]
    if is_many and not any(shell.may_be_many(value) for value in values):
        return str(len(values))
    if not is_many and (known := symbols.pin("".join(values), line)) is not None:
        return str(len(known))
    return symbols.unknown(line, "the length of a value that is not known", source="".join(values))


def _slice(shell: Shell, part: tree.Parameter, values: list[str]) -> list[str]:
    bounds = [shell.symbols.pin(calculate(shell, text(shell, word), part.line), part.line) for word in part.operands]
    if None in bounds or any(MARK.search(value) and shell.may_be_many(value) for value in values):
        return [shell.symbols.unknown(part.line, f"a slice of {part.name}")]
    start, *count = (int(bound or 0) for bound in bounds)
    return values[start:][: count[0] if count else None]
