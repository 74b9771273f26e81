"""Judges a rename that the library learns of only afterwards: see source/unseen_renames.c.

Before it, each file in the folder that an answerer guards gets a second name. So the rename can be undone, and be
asked about like any other.
"""

from __future__ import annotations

import contextlib
import itertools
import os
from typing import Callable

from .notes import Answer, Question, Stamp, Topic

_MOST_STAMPS = 200_000
_MOST_GUARDED = 256  # of the files in one folder


class UnseenRenames:
    def __init__(self, is_guarded: Callable[[str], bool], ask: Callable[[Question], int]) -> None:
        self.stamps: dict[str, Stamp] = {}  # of the files in those folders, before the first such rename
        self._folders: set[str] = set()
        self._spares: dict[str, dict[str, str]] = {}  # for each temporary file, the second name of each guarded one
        self._is_guarded = is_guarded
        self._ask = ask

    def prepare(self, temporary: str) -> None:
        """`temporary` is a real path on the host."""
        folder, name = os.path.split(temporary)
        if folder not in self._folders:
            self._folders.add(folder)
            for file in _files_in(folder, max(_MOST_STAMPS - len(self.stamps), 0)):
                with contextlib.suppress(OSError):
                    self.stamps[file] = Stamp.of(os.lstat(file))
        for number, file in enumerate(filter(self._is_guarded, _files_in(folder, _MOST_GUARDED))):
            with contextlib.suppress(OSError):
                os.link(file, f"{folder}/{name}.{number}")
                self._spares.setdefault(temporary, {})[file] = f"{folder}/{name}.{number}"

    def settle(self, temporary: str, target: str) -> None:
        """`target` is `temporary` itself if no rename took place."""
        spares = self._spares.pop(temporary, {})
        question = Question(Topic.WRITES, target, temporary, truncates=True)
        try:
            if target in spares:
                os.rename(target, temporary)
                os.rename(spares[target], target)
                if self._ask(question) != Answer.REFUSE:
                    os.rename(temporary, target)
            elif target != temporary:  # if another run's file has come in the meantime, it is too late to save
                self._ask(question)
        finally:
            _remove(spares)

    def clear(self) -> None:
        """Drop the second names that a killed program has left, unless one is a file's last."""
        while self._spares:
            for file, spare in self._spares.popitem()[1].items():
                with contextlib.suppress(OSError):
                    os.unlink(spare) if os.path.samefile(file, spare) else os.rename(spare, file)


def _files_in(folder: str, most: int) -> list[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        found = itertools.islice(entries, most)
        return [entry.path for entry in found if not (entry.name.startswith(".tmp") or entry.is_dir())]
    return []


def _remove(spares: dict[str, str]) -> None:
    for spare in spares.values():
        with contextlib.suppress(OSError):
            os.unlink(spare)
