"""Which run wrote a file of the host's last. Runs share this register, and it needs no file locks.

    open/files/KEY/N   a symlink whose text names a run. Making one is atomic, and the highest number holds the file
    open/runs/ID       that run's claims count. `runpack rm` removes it
    ended/ID           when that run ended. Only the host writes here

KEY is a hash of the path, so the register names no file.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections import Counter
from typing import Iterator, NamedTuple

from ..files import folders_around
from ..spec import WatchSpec

_FOR_A_RUN = 20_000  # claims in one step, shared out among its tasks
_LEAST_FOR_A_TASK = 100
_FOR_A_FOLDER = 500
_FOR_A_SERIES = 100  # paths that differ only in their numbers
_CROWD = "/*"


class Claim(NamedTuple):
    number: int
    run: str
    machine: str  # the kernel that it was written under
    made: float


class Claims:
    """One task's use of the register. Paths are the host's."""

    def __init__(self, spec: WatchSpec, open_folder: str, ended_folder: str, tasks: int) -> None:
        self._spec, self._open, self._ended = spec, open_folder, ended_folder
        self._budget = max(_FOR_A_RUN // tasks, _LEAST_FOR_A_TASK)
        self._used: Counter[str] = Counter()
        self._charged: set[str] = set()
        self._crowded: set[str] = set()
        self._is_enrolled = False
        with open("/proc/sys/kernel/random/boot_id") as file:
            self.machine = file.read(8)

    def on(self, path: str) -> Claim | None:
        """The latest claim on that very path."""
        folder = self._folder(path)
        try:
            number = max(int(name) for name in os.listdir(folder) if name.isdecimal())
            return self._read(folder, number)
        except (OSError, ValueError):
            return None

    def above(self, path: str) -> Iterator[Claim]:
        """Those on the folders around it, which a run has renamed into place with all that they held."""
        return filter(None, map(self.on, folders_around(path)))

    def on_crowds_around(self, path: str) -> Iterator[Claim]:
        """Those of runs that wrote more files in one of these folders than they could claim."""
        return filter(None, (self.on(folder + _CROWD) for folder in folders_around(path)))

    def take(self, path: str, last: Claim | None) -> Claim | None:
        """Claim a path in succession to `last`. Returns the claim of whoever did so first, which may be this run."""
        if path not in self._charged and not self._charge(path):
            self.note_crowd(os.path.dirname(path))
            return None
        return self._succeed(path, last)

    def note_crowd(self, folder: str) -> None:
        if folder not in self._crowded and len(self._crowded) < self._budget:
            self._crowded.add(folder)
            self._succeed(folder + _CROWD, self.on(folder + _CROWD))

    def release(self, path: str) -> None:
        """Give up a claim on a file that this run removes or renames, so that temporary names leave nothing."""
        if path in self._charged:
            self._charged.remove(path)
            for name in _accounts(path):
                self._used[name] -= 1
                if not self._used[name]:
                    del self._used[name]
        claim = self.on(path)
        if claim and claim.run == self._spec.run_id:
            with contextlib.suppress(OSError):
                os.unlink(f"{self._folder(path)}/{claim.number}")
                os.rmdir(self._folder(path))

    def end_of(self, run: str) -> float | None:
        """When it ended: None while it is live, and 0 if it has been removed."""
        if not os.path.exists(f"{self._open}/runs/{run}"):
            return 0
        try:
            with open(f"{self._ended}/{run}") as file:
                return float(file.read())
        except (OSError, ValueError):
            return None

    def is_kin(self, run: str) -> bool:
        """Whether it is a point of the same sweep, or an ancestor by --from."""
        return run in self._spec.rivals or _whole(run) == _whole(self._spec.run_id)

    def is_awaited(self, run: str) -> bool:
        return run in self._spec.awaited or _whole(run) in self._spec.awaited

    def rivalry(self, run: str) -> str | None:
        """Why this run must leave that one's files alone, as the end of a sentence. None if it need not."""
        end = self.end_of(run)
        if run == self._spec.run_id or end == 0:
            return None
        if self.is_kin(run):
            return "which this run continues" if run in self._spec.rivals else "a point of the same sweep"
        if end is None:
            return "which has not ended"
        has_overlapped = end > self._spec.created and not self.is_awaited(run)
        return "which had not ended when this run was submitted" if has_overlapped else None

    def _succeed(self, path: str, last: Claim | None) -> Claim | None:
        folder, number = self._folder(path), last.number + 1 if last else 0
        if not self._is_enrolled:
            os.makedirs(f"{self._open}/runs", exist_ok=True)
            open(f"{self._open}/runs/{self._spec.run_id}", "a").close()
            self._is_enrolled = True
        os.makedirs(folder, exist_ok=True)
        try:
            os.symlink(f"{self._spec.run_id} {self.machine}", f"{folder}/{number}")
        except FileExistsError:
            return self._read(folder, number)
        with contextlib.suppress(OSError):  # the one before stays, for a node whose listing is stale
            os.unlink(f"{folder}/{number - 2}")
        return None

    def _charge(self, path: str) -> bool:
        accounts = _accounts(path)
        if len(self._charged) >= self._budget or any(self._used[name] >= most for name, most in accounts.items()):
            return False
        self._charged.add(path)
        self._used.update(accounts.keys())
        return True

    def _folder(self, path: str) -> str:
        return f"{self._open}/files/{hashlib.sha256(os.fsencode(path)).hexdigest()[:24]}"

    def _read(self, folder: str, number: int) -> Claim:
        run, _, machine = os.readlink(f"{folder}/{number}").partition(" ")
        return Claim(number, run, machine, os.lstat(f"{folder}/{number}").st_mtime)


def _accounts(path: str) -> dict[str, int]:
    """What a claim is counted against, so that a flood of samples leaves room for the model that follows."""
    series = re.sub(r"[0-9a-f]{8,}|\d+", "#", path)
    return {f"series {series}": _FOR_A_SERIES, f"folder {os.path.dirname(path)}": _FOR_A_FOLDER}


def _whole(run: str) -> str:
    return run.partition(".")[0]
