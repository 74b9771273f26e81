"""Which variables hold a credential, and URLs without theirs."""

from __future__ import annotations

import re

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:TOKEN|SECRET|\w*PASSW(?:OR)?D|PASS|PASSPHRASE|CREDENTIALS?|APIKEY|AUTH|PAT|JWT)$"
    r"|(?:^|_)(?:API|ACCESS|SECRET|PRIVATE|LICENSE|ACCOUNT|AUTH|WANDB|OPENAI|KAGGLE)_KEY(?:_ID)?$"
)
_VOCABULARY_TOKEN = re.compile(r"(?:^|_)(?:BOS|EOS|PAD|UNK|SEP|CLS|MASK|STOP|PER)_TOKEN$")
_URL = re.compile(r"""\b[a-z][a-z+]{1,15}://[^\s"'<>\\]+""")
_CONDA_TOKEN = re.compile(r"(://[^/]*(?:/conda)?)/t/[^/]+(?=/)")


def strip_credentials(url: str) -> str:
    """`url` without its login and its query, either of which may be a token. An SSH user name stays."""
    parts = re.fullmatch(r"(.*?://)(?:([^/]*|[^/:]*:(?!\d+/).*?)@)?([^?#]*)(?:\?[^#]*)?(#.*)?", url, re.DOTALL)
    if not parts:
        return url
    scheme, login, place, fragment = parts.groups("")
    user = f"{login.partition(':')[0]}@" if login and "ssh" in scheme else ""
    return f"{scheme}{user}{place}{fragment}"


def looks_secret(variable_name: str) -> bool:
    name = variable_name.upper()
    return bool(_SECRET_NAME.search(name)) and not _VOCABULARY_TOKEN.search(name)


def without_credentials(text: str) -> str:
    """For the URLs that installers record."""
    return _URL.sub(lambda url: _CONDA_TOKEN.sub(r"\1", strip_credentials(url[0])), text)
