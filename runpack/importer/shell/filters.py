"""The forms of head, tail, sed, awk, cut, tr and wc that pick a setting out of a text."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from runpack.agent.dialect import Dialect
from runpack.base.regex import Regex
from runpack.importer.shell.lexer import unescape
from runpack.importer.shell.state import Call

if TYPE_CHECKING:
    from runpack.importer.shell.machine import Shell

_Flags = dict[str, str | None]
_Filter = Callable[[_Flags, list[str], list[str]], str | None]  # of the options, the other words and the lines

_AWK = Regex(
    r"\s*(?:(NR|\$\d{1,3})\s*==\s*(\w{1,40})\s*(?:\+\s*(\d{1,9})\s*)?)?"
    r"(?:\{\s*print\s*(?:\$(\d{1,3}|NF)\s*)?(?:;\s*)?(exit\s*)?\})?\s*",
    re.ASCII,
)
_RANGES = {"[:upper:]": "A-Z", "[:lower:]": "a-z"}


def run(shell: Shell, call: Call) -> str | None:
    """None for any other form, and for a text that is not known."""
    symbols = shell.symbols
    if not shell.is_substituting or symbols.known("".join(call.words)) is None:
        return None
    name, *words = map(symbols.filled, call.words)
    function, with_values, operands = FILTERS[name]
    words = [re.sub(r"^-(?=\d)", "-n", word) if at == 0 else word for at, word in enumerate(words)]
    options = list(Dialect({}, lambda letter: letter in with_values).take(words))
    paths = words[operands:]
    text = shell.content_of(paths[0], call.line) if paths else shell.input_of(call)
    if text is None or symbols.known(text) is None or len(paths) > 1 or len(dict(options)) < len(options):
        return None
    shell.spend(call.line, len(text) // 10)
    output = function(dict(options), words, re.findall(r".*\n|.+", symbols.filled(text)))
    if output is not None:
        symbols.pin("".join(call.words) + text, call.line)
    return output


def _head(flags: _Flags, _words: list[str], lines: list[str]) -> str | None:
    count = re.fullmatch(r"-?[0-9]{1,9}", flags.get("n") or "")
    return "".join(lines[: int(count[0])]) if count and len(flags) == 1 else None


def _tail(flags: _Flags, _words: list[str], lines: list[str]) -> str | None:
    if len(flags) != 1 or not (count := re.fullmatch(r"(\+?)([1-9][0-9]{0,8})", flags.get("n") or "")):
        return None
    return "".join(lines[int(count[2]) - 1 if count[1] else -int(count[2]) :])


def _sed(flags: _Flags, words: list[str], lines: list[str]) -> str | None:
    form = r"([1-9][0-9]{0,8}) ?" + (r"(p|\{p;q;?\})" if "n" in flags else "q;d")
    found = re.fullmatch(form, "".join(words[:1]))
    return "".join(lines[int(found[1]) - 1 :][:1]) if found and flags.keys() <= {"n"} else None


def _awk(flags: _Flags, words: list[str], lines: list[str]) -> str | None:
    found, separator = _AWK.fullmatch("".join(words[:1])), unescape(flags.get("F") or " ")
    if not found or not found[0].strip() or len(separator) != 1 or not flags.keys() <= {"F", "v"}:
        return None
    key, wanted, offset, column, stops = found.groups()
    variable, _, value = (flags.get("v") or "").partition("=")
    if key and not re.fullmatch(r"[0-9]{1,9}", wanted := value if wanted == variable else wanted):
        return None
    output = []
    for number, line in enumerate((line.removesuffix("\n") for line in lines), 1):
        fields = dict(enumerate([line, *line.split(separator if separator != " " else None)]))
        actual = str(number) if key == "NR" else fields.get(int(key[1:]), "") if key else ""
        if not key or re.fullmatch(rf" *0*{int(wanted) + int(offset or 0)} *", actual):
            output.append(fields.get(len(fields) - 1 if column == "NF" else int(column or 0), "") + "\n")
    return "".join(output[: 1 if stops else None])


def _cut(flags: _Flags, _words: list[str], lines: list[str]) -> str | None:
    found, separator = re.fullmatch(r"([1-9][0-9]{0,3})(-?)", flags.get("f") or ""), flags.get("d") or "\t"
    if not found or not flags.keys() <= {"d", "f"}:
        return None
    chosen = slice(int(found[1]) - 1, None if found[2] else int(found[1]))
    rows = (line.removesuffix("\n").split(separator) for line in lines)
    return "".join(separator.join(row[chosen] if len(row) > 1 else row) + "\n" for row in rows)


def _tr(flags: _Flags, words: list[str], lines: list[str]) -> str | None:
    sets = [re.sub(r"(.)-(.)", _spelt_out, unescape(_RANGES.get(word, word))) for word in words]
    if not all(sets) or "[" in "".join(sets) or (list(flags), len(sets)) not in (([], 2), (["d"], 1)):
        return None
    old, new = sets[0], sets[-1]
    table = {ord(letter): None if flags else new[min(at, len(new) - 1)] for at, letter in enumerate(old)}
    return "".join(lines).translate(table)


def _spelt_out(ends: re.Match[str]) -> str:
    return "".join(map(chr, range(ord(ends[1]), ord(ends[2]) + 1))) if ends[0].isascii() else "["


def _wc(flags: _Flags, words: list[str], lines: list[str]) -> str | None:
    counts = {"l": "".join(lines).count("\n"), "w": len("".join(lines).split())}
    count = counts.get("".join(flags))
    return None if count is None else " ".join([str(count), *words]) + "\n"


# Each with its options that take a value, and the number of words before a file's name.
FILTERS: dict[str, tuple[_Filter, str, int]] = {
    "awk": (_awk, "Fv", 1),
    "cut": (_cut, "df", 0),
    "head": (_head, "n", 0),
    "sed": (_sed, "", 1),
    "tail": (_tail, "n", 0),
    "tr": (_tr, "", 2),
    "wc": (_wc, "", 0),
}
