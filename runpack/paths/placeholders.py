"""Placeholders: the empty files and folders that jobs keep on the host, for as long as they need them to mount on."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import platformdirs


def register() -> Path:
    """PATH is a placeholder while a job has a file in the folder REGISTER/PATH/.held. See job/plan/placeholders.sh."""
    return platformdirs.user_state_path("runpack") / "placeholders"


def is_placeholder(path: str | Path) -> bool:
    if not (os.path.isdir(f"{register()}{os.path.realpath(path)}/.held") and os.path.exists(path)):
        return False
    return not (os.listdir(path) if os.path.isdir(path) else os.path.getsize(path))


def release(run: Path) -> None:
    """Remove those that a job of this run was killed with, as it would have at its end."""
    top = register()
    for hold in sorted(top.glob("**/.held/*"), reverse=True, key=lambda hold: len(hold.parts)):
        with contextlib.suppress(OSError):  # another job holds it too, or it is not empty
            if os.path.realpath(os.fsdecode(hold.read_bytes()[:-1])) == os.path.realpath(run):
                path = "/" / hold.parents[1].relative_to(top)
                is_empty = is_placeholder(path)
                hold.unlink()
                hold.parent.rmdir()
                if is_empty:
                    path.rmdir() if path.is_dir() else path.unlink()
