"""Small programs whose output follows from their arguments alone."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from runpack.base.regex import Regex
from runpack.importer.shell import filters
from runpack.importer.shell.arithmetic import calculate
from runpack.importer.shell.lexer import unescape
from runpack.importer.shell.state import Call, File, Status
from runpack.importer.shell.symbols import MARK, is_plain

if TYPE_CHECKING:
    from runpack.importer.shell.machine import Shell

_PLACEHOLDER = Regex(r"(%%|%[-0]?\d{0,2}[a-zA-Z.])")


def run(shell: Shell, name: str, call: Call) -> Status | None:
    """None if the output cannot be worked out."""
    output = _UTILITIES[name](shell, call) if name in _UTILITIES else None
    if output is None:
        return None
    shell.print(output)
    return 0


def _operands(call: Call) -> list[str]:
    return [word for word in call.words[1:] if not word.startswith("-")]


def _echo(_shell: Shell, call: Call) -> str:
    words, flags = list(call.words[1:]), ""
    while words and re.fullmatch(r"-[neE]+", words[0]):
        flags += words.pop(0)
    return (unescape(" ".join(words)) if "e" in flags else " ".join(words)) + "\n" * ("n" not in flags)


def _printf(shell: Shell, call: Call) -> str | None:
    if call.words[1:2] == ("-v",) and len(call.words) > 3:
        text = _printf(shell, Call(call.words[2:], call.line))
        shell.assign(call.words[2], text or shell.symbols.unknown(call.line, "what printf makes"), call.line)
        return ""
    pieces, values, output = _PLACEHOLDER.split("".join(call.words[1:2])), list(call.words[2:]), ""
    while True:
        count = len(values)
        for number, piece in enumerate(pieces):
            if not number % 2 or piece == "%%":
                output += "%" if number % 2 else unescape(piece)
                continue
            value = values.pop(0) if values else ""
            if piece in ("%s", "%d") or (piece == "%q" and is_plain(MARK.sub("x", value).lstrip("-"))):
                output += value
            elif piece[-1] == "d" and re.fullmatch(r"0|[1-9][0-9]{0,17}", shell.symbols.pin(value, call.line) or ""):
                output += piece % int(shell.symbols.filled(value))
            else:
                return None
        shell.spend(call.line, len(output))
        if len(values) in (0, count):
            return output


def _cat(shell: Shell, call: Call) -> str | None:
    paths = _operands(call)
    if not shell.is_substituting and not set(paths) <= shell.trace.files.keys():
        return None  # it only shows a file
    return "".join(shell.content_of(path, call.line) for path in paths) if paths else call.stdin


def _tee(shell: Shell, call: Call) -> str | None:
    for path in _operands(call) if call.stdin else ():
        shell.write(path, File(call.stdin or "", call.line, is_heredoc=True), appends="-a" in call.words)
    return call.stdin


def _path_part(shell: Shell, call: Call) -> str | None:
    symbols, name, paths = shell.symbols, shell.symbols.filled(call.words[0]), call.words[1:]
    if name == "basename" and len(paths) == 2 and None not in (known := [symbols.pin(p, call.line) for p in paths]):
        return posixpath.basename(str(known[0]).rstrip("/")).removesuffix(str(known[1])) + "\n"
    if len(paths) != 1:
        return None
    if (symbol := symbols.lone(paths[0])) and symbol.kind == "list":
        return symbols.formula("list", f"{{}} | map('{name}') | list", paths, None, call.line)
    if (path := symbols.known(paths[0])) is None:
        return None
    part = posixpath.split(path.rstrip("/") or path)[name == "basename"] or "."
    if MARK.search(paths[0]) and is_plain(part) and "/" in path and not path.endswith("/"):
        return symbols.formula("formula", f"{{}} | {name}", paths, part, call.line)
    symbols.pin(paths[0], call.line)
    return part + "\n"


def _absolute(shell: Shell, call: Call) -> str | None:
    paths = _operands(call)
    if not shell.is_substituting or len(paths) != 1:
        return None
    folder, path = shell.symbols.known(shell.state.folder), shell.symbols.pin(paths[0], call.line)
    return posixpath.realpath(posixpath.join(folder, path)) if folder and path else None


def _ls(shell: Shell, call: Call) -> str | None:
    """Only `ls -d PATTERN`, which prints what the glob found."""
    return call.words[2] if len(call.words) == 3 and call.words[1] == "-d" and shell.is_substituting else None


def _seq(shell: Shell, call: Call) -> str | None:
    texts = [shell.symbols.pin(word, call.line) or "" for word in call.words[1:]]
    if not 1 <= len(texts) <= 3 or not all(re.fullmatch(r"-?[0-9]{1,9}", text) for text in texts):
        return None
    *before, last = map(int, texts)
    first, step = [*before, 1, 1][:2]
    numbers = range(first, last + (1 if step > 0 else -1), step or 1)
    shell.spend(call.line, 100 * len(numbers))
    return "".join(f"{number}\n" for number in numbers)


def _expr(shell: Shell, call: Call) -> str | None:
    is_sum = len(call.words) > 3 and all(sign in ("+", "-", "*", "/", "%") for sign in call.words[2::2])
    return calculate(shell, " ".join(call.words[1:]), call.line) if is_sum else None


def _which(shell: Shell, call: Call) -> str | None:
    """The bare name finds the same program, in the image."""
    if not shell.is_substituting or len(call.words) != 2 or shell.is_testing:
        return None
    if not shell.is_printing:
        name = shell.symbols.shown(call.words[1])
        shell.note(call.line, "todo", f"$(which {name}) became the bare name. Write its path if the program needs one.")
    return call.words[1]


_UTILITIES: dict[str, Callable[[Shell, Call], str | None]] = {
    **dict.fromkeys(filters.FILTERS, filters.run),
    "basename": _path_part,
    "cat": _cat,
    "dirname": _path_part,
    "echo": _echo,
    "expr": _expr,
    "ls": _ls,
    "printf": _printf,
    "pwd": lambda shell, _call: shell.state.folder + "\n",
    "readlink": _absolute,
    "realpath": _absolute,
    "seq": _seq,
    "tee": _tee,
    "which": _which,
}
