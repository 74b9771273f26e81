"""Whether a file's name or text suggests a credential.

These rules are wider than the scanner's: a match only keeps a file in place, and never stops a build.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from runpack.base.regex import Regex
from runpack.credentials.names import looks_secret, words_of
from runpack.credentials.scanner import Scanner

_SECRET_WORDS = Regex(
    r"\b(secrets?|credentials?|creds|passw(or)?ds?|passphrase|apikeys?|service account)\b"
    r"|\b(api|access|auth|oauth|bearer|refresh|private|ssh|deploy|hf|wandb|openai|github|aws) (keys?|tokens?)\b"
    r"|^(token|auth|oauth)( (prod|dev|local|old|bak|backup))?$"
    r"|\b(my|bot|user|google|gmail|drive|slack|telegram|discord|kaggle|huggingface|hub) token$"
)
_SAMPLE_WORDS = Regex(r"\b(example|sample|template|dist)$")

_HINTS = ("pass", "pwd", "secret", "token", "key", "auth", "credential", "pat", "jwt")
_ASSIGNMENT = Regex(
    r"""(?<![\w-])(?P<name>[\w-]{3,80})(?P<closed>["']\]?)?[ \t]*(?::[ \t]*str[ \t]*=|[=:](?!=))[ \t]*"""
    r"""(?=[bru]?"(?P<double>[^"\n]*)"|[bru]?'(?P<single>[^'\n]*)'|(?P<bare>[^\s,;]*))"""
)
_AS_DEFAULT = Regex(r"""\b(?:getenv|environ\.(?:get|setdefault))\(\s*["'](\w+)["'],\s*["']([^"'\n]+)["']""")
_CONSTANT = Regex(rb"^\w+(?:: *str)? *= *[\"'].*", re.MULTILINE)
_NETRC_LOGIN = Regex(r"^\s*machine\s+\S+\s+login\s+\S+\s+password\s", re.MULTILINE)
# Where a value is kept, or what stands in for it.
_NOT_A_VALUE = Regex(
    r"\$[{(]|\$[A-Z_]+$|%[(s]|[{\[<]|[~.]*/[\w.-]+(/|$)|\*+$|\?+$|\.\.\.|![A-Za-z]+$|[\w./-]+\.(json|ya?ml|pem|txt)$"
    r"|(?i:(true|false|null|none|todo|optional|required|str(ing)?|x+|change_?me|password|secret)$|your[-_ ])"
)
# These have other meanings too, as in `image_token: picture` or `auth: basic`.
_AMBIGUOUS_NAME = Regex(r"(TOKEN|AUTH|^PASS|CREDENTIALS?)$")
_PLAIN_WORDS = Regex(r".{0,7}|[A-Z]?[a-z_]{1,15}|.*[\s\\].*")
_OPAQUE = Regex(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.-]{16,}")


def names_credentials(stem: str) -> bool:
    """Whether the words of a file's name say so: client_secret_1 and hfToken, but not tokenizer or tokens."""
    words = " ".join(words_of(stem))
    return bool(_SECRET_WORDS.search(words)) and not _SAMPLE_WORDS.search(words)


def holds_credentials(content: bytes, *, is_python: bool = False) -> bool:
    """Whether a text has a token of a known format, or gives a value to a name such as `password`."""
    return bool(Scanner({}).search("", [content])) or gives_password(content, is_python=is_python)


def gives_password(content: bytes, *, is_python: bool = False) -> bool:
    text = content.decode(errors="replace")
    return bool(_NETRC_LOGIN.search(text)) or any(_is_secret(*pair) for pair in _assignments(text, is_python))


def sets_secret_constant(source: bytes) -> bool:
    """Whether a module sets one at its top level. Further in, a library's examples and tests look the same."""
    lines = b"\n".join(_CONSTANT.findall(source)).decode(errors="replace")
    return any(_is_secret(*pair) for pair in _assignments(lines, is_python=True))


def _as_variable(name: str) -> str:
    return "_".join(words_of(name)).upper()


def _assignments(text: str, is_python: bool) -> Iterator[tuple[str, str]]:
    yield from _AS_DEFAULT.findall(text)
    for line in text.splitlines():
        lowered = line.lower()
        for match in _ASSIGNMENT.finditer(line) if any(hint in lowered for hint in _HINTS) else ():
            if quoted := match["double"] or match["single"]:
                yield match["name"], quoted
            # Without quotes it is an expression in Python, and in JSON a number such as a word's id.
            elif match["bare"] and not (is_python or match["closed"]):
                yield match["name"], match["bare"]


def _is_secret(name: str, value: str) -> bool:
    variable = _as_variable(name)
    if len(value) < 4 or _NOT_A_VALUE.match(value) or _as_variable(value) == variable:
        return False
    if variable == "AUTHORIZATION":
        return value.startswith(("Bearer", "Basic")) and "{" not in value
    if not looks_secret(name) or variable.endswith("PAT"):  # as in a sort key, or a pattern
        return variable.rpartition("_")[2] in ("KEY", "PAT") and bool(_OPAQUE.fullmatch(value))
    return not (_AMBIGUOUS_NAME.search(variable) and _PLAIN_WORDS.fullmatch(value))
