"""Finds the secrets among arguments, settings and logs: by the name that a value goes under, or by its format."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from runpack.base.regex import Regex
from runpack.credentials.names import looks_secret, may_be_secret
from runpack.credentials.scanner import Scanner
from runpack.recipe.values import NULLS, SWITCHES, as_text

SHORTEST_CERTAIN = 8  # a shorter value occurs by chance
IN_A_URL = "a password in a URL"

_PLAINLY_SECRET = Regex("(?i)passw|passphrase|key|secret")
_STAND_INS = {*SWITCHES, *NULLS, "null", "none", "empty", "auto", "todo", "dummy", "changeme", "unset", "required"}
# A variable or a template, a vocabulary's token, a masked value, or a count.
_NO_SECRET = Regex(r"\$[{(].*|\$[A-Z_]+|<.*>|\[[\w ]*\]|\{\w*\}|x+|-?\d{1,3}(\.\d+)?", re.DOTALL)
_OPTION = Regex(r"--?[A-Za-z][\w.-]*")
_SETTING = Regex(r"([-+~]{0,2}[A-Za-z_][\w./-]*)=(.*)", re.DOTALL)
# For a text read backwards, since `re` is quick only where a pattern starts with a rare character.
_NAME_BACKWARDS = Regex(r"""(?:[=:|][ \t]{0,60}|\.{3,100} ?)["']?\\?([A-Za-z0-9][\w.-]{0,99})""")
_VALUE = r"""(?:"([^"\n]+)"|'([^'\n]+)'|\\?["']?((?:\$\{\{)?[^\s"'\\,;&)}\]]{1,4096}))"""
_LINK = r"""\\?["']?[ \t]*(?:[=:|](?!//)|\.{3,})[ \t]*(?:b(?=["']))?"""  # between a name and its value
_AFTER_OPTION = Regex(rf"""--([A-Za-z][\w.-]*)(?:["'],)?[ \t]+(?!["']?--){_VALUE}""")
_BEARER = Regex(r"""uthorization\W{1,6}(?:Bearer|Basic|[Tt]oken) +([\w.~+/=-]{8,})""")
_URL_LOGIN = Regex(
    r"""://(?:[^\s/:@"']*:(?!\d+[/?,])([^\s"']{1,1000}?)|([\w-]{20,}))@(?!sha256:)(?=[\w.\[\]:-]+(?![\w.:-]*@))"""
)
_URL_QUERY = Regex(r"""://[^\s"'?]*\?(?:[^\s"']*&)?(?i:key|sig|(?:[\w-]+-)?signature)=([^\s"'&]{16,})""")
_LONG_WORD = Regex(r"[\w-]{20,}")
_COLOUR = Regex(r"\x1b\[[0-9;]*m")
_may_be_secret = functools.lru_cache(4096)(may_be_secret)


class Secret(NamedTuple):
    name: str  # what it goes under, or else what it is
    value: str
    is_whole: bool = True  # if not, its extent is unknown, and taking `value` out would leave a part of it

    @property
    def is_certain(self) -> bool:
        """Whether it is more than a short word under a name, such as `token`, that has other meanings too."""
        return len(self.value) >= SHORTEST_CERTAIN or bool(_PLAINLY_SECRET.search(self.name))


def in_value(name: str, value: Any) -> Iterator[Secret]:
    """In a setting of any shape."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from in_value(key, item)
    elif isinstance(value, list | tuple):
        yield from in_words([item for item in value if isinstance(item, str)])
        for item in value:
            yield from _named(name, item) if isinstance(item, str) else in_value(name, item)
    else:
        text = as_text(value)
        yield from _named(name, text)
        yield from in_words([text])


def in_words(words: Sequence[str]) -> Iterator[Secret]:
    """In a command line."""
    for before, word in itertools.pairwise(["", *words]):
        if _OPTION.fullmatch(before) and not word.startswith("--"):
            yield from _named(before, word)
        if setting := _SETTING.fullmatch(word):
            yield from _named(*setting.groups())
        yield from in_text(word)


def in_text(text: str) -> Iterator[Secret]:
    text = _COLOUR.sub("", text)
    names = (backwards[::-1] for backwards in set(_NAME_BACKWARDS.findall(text[::-1])))
    for name in sorted(name for name in names if _may_be_secret(name) or _is_proxy(name)):
        word = re.escape(name)
        for found in re.finditer(rf"{word}(?<![\w.-]{word}){_LINK}{_VALUE}", text):
            yield from _named(name, found[1] or found[2] or found[3])
    for found in _AFTER_OPTION.finditer(text):
        yield from _named(f"--{found[1]}", found[2] or found[3] or found[4])
    for kind, pattern in ((IN_A_URL, _URL_LOGIN), ("a key in a URL", _URL_QUERY), ("a login", _BEARER)):
        values = (next(filter(None, found.groups())) for found in pattern.finditer(text))
        yield from (Secret(kind, value) for value in values if _could_be_secret(value))
    yield from _by_format(text)


def _is_proxy(name: str) -> bool:
    return name.lower().endswith("proxy")


def _named(name: str, value: str) -> Iterator[Secret]:
    if _is_proxy(name) and "@" in value and "://" not in value:  # curl and pip take it with no scheme
        yield from in_text(f"://{value}")
    if _may_be_secret(name) and looks_secret(name, value) and _could_be_secret(value):
        secret = Secret(name, value)
        if secret.is_certain or not value.isdecimal():  # such as --max_token 4096
            yield secret


def _could_be_secret(value: str) -> bool:
    # A key in base64 may start with a slash too.
    is_path = value.startswith(("~/", "./", "../")) or bool(re.fullmatch(r"[\w./-]+\.(json|ya?ml|txt|pem|key)", value))
    is_path = is_path or (
        value.startswith("/") and ((value.islower() and value.count("/") > 1) or os.path.lexists(value))
    )
    return not (is_path or not re.search(r"\w", value) or value.lower() in _STAND_INS or _NO_SECRET.fullmatch(value))


def _by_format(text: str) -> Iterator[Secret]:
    scanner = Scanner({})
    findings = scanner.search("", [os.fsencode(text)])
    lines = text.split("\n") if findings else []
    for _, number, kind in findings:
        line = lines[number - 1]
        if "PRIVATE KEY" in line:
            block = re.search(r"-----BEGIN [A-Z ]*PRIVATE KEY.*?-----END [A-Z ]*-----", text, re.DOTALL)
            yield Secret(kind, block[0] if block else line, is_whole=bool(block))
        elif not _URL_LOGIN.search(line) or "URL" not in kind:
            words = _LONG_WORD.findall(line)
            tokens = [word for word in words if scanner.search("", [os.fsencode(word)])] or words
            yield from (Secret(kind, token) for token in tokens) if tokens else [Secret(kind, line, is_whole=False)]
