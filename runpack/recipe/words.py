"""Splits a command into words as a shell would, and refuses what only a shell could do."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Sequence

from runpack.base.regex import Regex
from runpack.recipe.template import EXPRESSION

_SHELL_HINT = "No shell runs the command. Quote it to pass it on as text, or use: bash -c '...'"
_PROGRAM = Regex(r"python[\d.]*|bash|sh|cd|cp|echo|export|mkdir|mv|rm|source")
_SCRIPT = Regex(r"[^-=][^=]*\.(py|sh)")
_TOKEN = Regex(
    r"""(?P<gap>\s+(?:\\\s+)*|\\\n(?=\s)|\\[ ](?=--))   # YAML folds a continued line into `a \ b`
      | \\\n
      | \\(?P<escaped>.)
      | '(?P<single>[^']*)'
      | "(?P<double>(?:[^"\\]|\\.)*)"
      | (?P<shell>&&|\|\||[|&;<>`]|\$\(|\$\{?\w+\}?|\$[@*])
      | (?P<plain>[^'"\\])
      | (?P<open>.)""",
    re.S | re.X,
)


def split_command(line: str, launchers: Collection[str] = ()) -> list[str]:
    """The words of a command line, with each `${{ }}` whole, whatever it holds.

    Raises ValueError for shell syntax, and for a second line that starts with a common program or one of `launchers`.
    """
    expressions = iter([match[0] for match in EXPRESSION.finditer(line)])
    words: list[str] = []
    at_start = True
    masked = " " + EXPRESSION.sub("\0", line).strip().removesuffix(" \\")
    for token in _TOKEN.finditer(masked):
        if token["gap"] or not token.lastgroup:
            if token[0].endswith("\n") and "\\" not in token[0]:
                _refuse_second_command(words, "".join(masked[token.end() :].split(maxsplit=1)[:1]), launchers)
            at_start = at_start or bool(token["gap"])
            continue
        text = token[token.lastgroup]
        if token["open"]:
            raise ValueError(f"a {text} is never closed")
        if token["shell"] or (at_start and token["plain"] == "#"):
            extra = " For a value, use ${{ name }} with params." if text.startswith("$") else ""
            raise ValueError(f'"{text}" is shell syntax. {_SHELL_HINT}{extra}')
        if token["double"]:
            text = re.sub(r'\\([\\"$`])|\\\n', lambda escape: escape[1] or "", text)
        if at_start and re.match(r"~(/|\s|$)", masked[token.start() : token.start() + 2]):
            text = os.path.expanduser("~")
        if at_start:
            words.append("")
        words[-1] += text
        at_start = False
    return [re.sub("\0", lambda _: next(expressions), word) for word in words]


def _refuse_second_command(words: Sequence[str], following: str, launchers: Collection[str]) -> None:
    """A line break is a space, as long as the next line is indented or reads as more arguments."""
    is_program = _PROGRAM.fullmatch(following) or following in launchers
    if is_program or (_SCRIPT.fullmatch(following) and any(map(_SCRIPT.fullmatch, words))):
        raise ValueError(
            f'the line that starts with "{following}" looks like a second command. '
            "List several commands under `steps`, or end the line above with \\"
        )


def join_command(words: Sequence[str]) -> str:
    """A line that `split_command` reads as these words."""
    return " ".join(word if _is_plain(EXPRESSION.sub("x", word)) else _quoted(word) for word in words)


def _is_plain(word: str) -> bool:
    return shlex.quote(word) == word


def _quoted(word: str) -> str:
    pieces = EXPRESSION.split(word)  # text and expressions in turn
    texts = (piece.replace("'", "'\\''") if i % 2 == 0 else "${{" + piece + "}}" for i, piece in enumerate(pieces))
    return "'" + "".join(texts) + "'"
