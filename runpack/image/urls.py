"""Takes credentials out of the URLs that installers record."""

from __future__ import annotations

import re

_URL = re.compile(r"""(?<=://)[^\s"<>\\]+""")
_USER = re.compile(r"^(?!git@)[^/]*@")  # `git@` is the public account of every SSH remote
_CONDA_TOKEN = re.compile(r"^([^/]*(?:/conda)?)/t/[^/]+(?=/)")
_QUERY = re.compile(r"\?[^#']*")  # signed links keep their secret here, under many names


def without_credentials(text: str) -> str:
    def clean(url: re.Match[str]) -> str:
        return _CONDA_TOKEN.sub(r"\1", _USER.sub("", _QUERY.sub("", url[0])))

    return _URL.sub(clean, text)
