"""Takes credentials out of the URLs that installers record."""

from __future__ import annotations

import re

from runpack.capture.secrets import strip_credentials

_URL = re.compile(r"""\b[a-z][a-z+]{1,15}://[^\s"'<>\\]+""")
_CONDA_TOKEN = re.compile(r"(://[^/]*(?:/conda)?)/t/[^/]+(?=/)")


def without_credentials(text: str) -> str:
    return _URL.sub(lambda url: _CONDA_TOKEN.sub(r"\1", strip_credentials(url[0])), text)
