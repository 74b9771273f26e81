"""Paths as people write them in recipes, sites and flags."""

from __future__ import annotations

import os
import re
import string
from pathlib import Path

from runpack.errors import RunpackError


def expand(text: str, base: Path, where: str) -> Path:
    """Expand `~` and `$NAME`, and make the path absolute. Symlinks stay as they are."""

    def variable(match: re.Match[str]) -> str:
        name = match["named"] or match["braced"]
        if name and not os.environ.get(name):
            raise RunpackError(f"{where}: ${name} is not set", "Export it, or write the path in full. $$ is a $.")
        return os.environ[name] if name else "$"

    return absolute(string.Template.pattern.sub(variable, os.path.expanduser(text)), base)


def absolute(text: str | Path, base: Path) -> Path:
    path = base / text
    if ".." in path.parts and os.path.realpath(os.path.normpath(path)) != os.path.realpath(path):
        return Path(os.path.realpath(path))  # `link/..` is not the folder that holds the link
    return Path("/" + os.path.normpath(path).lstrip("/"))


def hugging_face_home() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("HF_HOME") or f"{cache}/huggingface").expanduser().absolute()


def current_folder() -> Path:
    """The current folder by the name that the shell shows, which is the name in the user's own files."""
    shown = os.environ.get("PWD", "")
    if shown.startswith("/") and os.path.realpath(shown) == os.getcwd():
        return absolute(shown, Path("/"))
    return Path.cwd()
