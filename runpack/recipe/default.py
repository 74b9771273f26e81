"""The recipe that a folder stands for."""

from __future__ import annotations

from pathlib import Path

DEFAULT_NAMES = ("runpack.yaml", "runpack.yml")


def find_default(folder: Path) -> Path | None:
    return next((folder / name for name in DEFAULT_NAMES if (folder / name).is_file()), None)
