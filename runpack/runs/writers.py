"""The host's side of the register of which run wrote which file; agent/watcher/hazards/claims.py has its layout.

Jobs write to its `open` folder, so nothing in there is trusted, and no link is followed.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from runpack.base.errors import RunpackError
from runpack.base.files import write_atomically


class Register(NamedTuple):
    path: Path

    @classmethod
    def of(cls, writers: Path, strangers_bundle: str | None) -> Register:
        """The user's own runs share one. Someone else's bundle has its own, and so learns nothing of others."""
        return cls(writers / (strangers_bundle or "own")[:16])

    def runs(self) -> set[str]:
        return _names_in(self.path / "open/runs")

    def unended(self) -> set[str]:
        return self.runs() - _names_in(self.path / "ended")

    def note_end(self, run_id: str, moment: float) -> None:
        write_atomically(self.path / "ended" / run_id, f"{moment}\n".encode())

    def forget(self, is_gone: Callable[[str], bool]) -> None:
        """Drop the claims of the runs whose ids `is_gone` picks."""
        if not (gone := set(filter(is_gone, self.runs()))):
            return
        for folder, folders, files, descriptor in os.fwalk(self.path, topdown=False):
            for name in (*folders, *files):
                with contextlib.suppress(OSError):  # jobs are at work in there
                    if name in gone or (
                        name.isdecimal() and os.readlink(name, dir_fd=descriptor).split(" ")[0] in gone
                    ):
                        os.unlink(name, dir_fd=descriptor)
                    elif folder == str(self.path / "open/files"):
                        os.rmdir(name, dir_fd=descriptor)


def forget(writers: Path, is_gone: Callable[[str], bool]) -> None:
    for path in writers.glob("*"):
        with contextlib.suppress(RunpackError, OSError, RecursionError):
            Register(path).forget(is_gone)


def _names_in(folder: Path) -> set[str]:
    try:
        return set() if folder.is_symlink() else set(os.listdir(folder))
    except OSError:
        return set()
