"""Which variables hold a credential, and URLs without theirs."""

from __future__ import annotations

import re

from runpack.base.regex import Regex

_WORD = Regex(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SERVICES = (
    "API|ACCESS|ACCOUNT|AUTH|BEARER|ENCRYPTION|LICENSE|MASTER|PRIVATE|REFRESH|SECRET|SESSION|SIGNING|STORAGE|TRACKING"
    "|ANTHROPIC|AWS|AZURE|COMET|GEMINI|GH|GITHUB|GITLAB|HF|HUB|HUGGINGFACE|KAGGLE|NEPTUNE|OPENAI|SLACK|WANDB"
)
_QUALIFIER = r"(?:_(?:ID|READ|WRITE|RO|RW|PROD|DEV|OLD|NEW|BACKUP))*$"
_SECRET_NAME = Regex(
    rf"(?:(?:^|_)(?:SECRET|\w*PASSW(?:OR)?D|PASSPHRASE|CREDENTIALS?|CONNECTION_STRING|WEBHOOK(?:_URL)?)|_PWD"
    rf"|(?:^|_)(?:{_SERVICES})_?(?:KEYS?|TOKEN)){_QUALIFIER}"
)
# These mean other things too, as in `placeholder_token` or `compiler_pass`.
_DOUBTFUL_NAME = Regex(r"(?:^|_)(?:TOKEN|PASS|PW|AUTH|PAT|JWT)$")
_KEY_NAME = Regex(r"(?:^|_)KEYS?$")
_VOCABULARY_TOKEN = Regex(r"(?:^|_)(?:BOS|EOS|PAD|UNK|SEP|CLS|MASK|STOP|PER)_TOKEN$")
_IDENTIFIER = Regex(r"[a-z]{1,15}(?:_[a-z]{1,15})*|[A-Z]{1,15}(?:_[A-Z]{1,15})*")
_OPAQUE = Regex(r"[A-Za-z0-9+]{20}|[A-Za-z]\d+[A-Za-z]+\d+[A-Za-z]|\d[A-Za-z]+\d+[A-Za-z]+\d")
_URL = Regex(r"""\b[a-z][a-z+]{1,15}://[^\s"'<>\\]+""")
_CONDA_TOKEN = Regex(r"(://[^/]*(?:/conda)?)/t/[^/]+(?=/)")


def strip_credentials(url: str) -> str:
    """`url` without its login and its query, either of which may be a token. An SSH user name stays."""
    parts = re.fullmatch(r"(.*?://)(?:([^/]*|[^/:]*:(?!\d+/).*?)@)?([^?#]*)(?:\?[^#]*)?(#.*)?", url, re.DOTALL)
    if not parts:
        return url
    scheme, login, place, fragment = parts.groups("")
    user = f"{login.partition(':')[0]}@" if login and "ssh" in scheme else ""
    return f"{scheme}{user}{place}{fragment}"


def words_of(name: str) -> list[str]:
    """`db-password2` and `dbPassword` have db and password."""
    return [word.lower() for word in _WORD.findall(name)]


def looks_secret(name: str, value: str | None = None) -> bool:
    """Whether a variable, an option or a setting holds a secret. Where the name leaves doubt, the value decides."""
    spelt = "_".join(words_of(name)).upper()
    is_variable = name.isupper()
    if _SECRET_NAME.search(spelt):
        return True
    if _DOUBTFUL_NAME.search(spelt) and not _VOCABULARY_TOKEN.search(spelt):
        return value is None or is_variable or "_" not in spelt or not _IDENTIFIER.fullmatch(value)
    if value and len(value) >= 8 and _KEY_NAME.search(spelt):
        return bool(_OPAQUE.search(value)) or (is_variable and len(value) >= 12 and not _IDENTIFIER.fullmatch(value))
    return False


def may_be_secret(name: str) -> bool:
    """Whether any value would look secret under this name."""
    return looks_secret(name) or bool(_KEY_NAME.search("_".join(words_of(name)).upper()))


def without_credentials(text: str) -> str:
    """For the URLs that installers record."""
    return _URL.sub(lambda url: _CONDA_TOKEN.sub(r"\1", strip_credentials(url[0])), text)
