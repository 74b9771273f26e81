"""Reads a script, and the files of its project that it sources or takes settings from."""

from __future__ import annotations

import glob
import os
from pathlib import Path

from runpack.base import hostpath
from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.importer.shell.symbols import MARK

MAX_BYTES = 200_000
_OF_THE_LOGIN = (".bashrc", ".bash_profile", ".profile", ".zshrc")


def read_text(path: Path) -> str:
    if not path.is_file():
        raise RunpackError(f"there is no script at {path}")
    if path.stat().st_size > MAX_BYTES:
        raise RunpackError(f"{path} is over {MAX_BYTES:,} bytes", "Is it the right file?")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text or MARK.search(text):
        raise RunpackError(f"{path} is not plain text", "Save it as UTF-8.")
    return text


def of_the_project(path: str) -> str | None:
    """None unless it is a text below the current folder. Any other file may differ on the cluster."""
    try:
        return read_text(Path(path)) if _is_own(path) and Path(path).name not in _OF_THE_LOGIN else None
    except (RunpackError, OSError, ValueError):
        return None


def matches(pattern: str, folder: str) -> list[str]:
    """What a glob finds in the project."""
    if "\0" in pattern + folder or ".." in pattern or not _is_own(os.path.join(folder, pattern)):
        return []
    return sorted(path for path in glob.glob(pattern, root_dir=folder) if not MARK.search(path))


def _is_own(path: str) -> bool:
    return is_within(os.path.realpath(path), os.path.realpath(hostpath.current_folder()))
