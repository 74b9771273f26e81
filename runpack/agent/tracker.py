"""Copes with Slurm's process trackers: one signals a task alone, and the others every process below it."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from typing import Mapping

from . import layout, preload

_SHIELD = f"{layout.AGENT}/lib/shield-{os.uname().machine}.so"
_ONE_ROUND = 0.25  # Slurm signals the processes one after the other
_STALLED_ROUND = 10.0
_ECHO = 2.0  # the runtime passes its own copy of the signal on to the agent


def shielded(env: dict[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """`env`, such that Slurm's TERM does not reach the program. `own` has the variables of its task."""
    slurmstepd = _status(own.get("SLURM_TASK_PID", "none"), "PPid")
    if not slurmstepd or not preload.can_be_loaded(_SHIELD):
        return env
    return dict(preload.with_library(env, _SHIELD), RUNPACK_SLURMSTEPD=slurmstepd)


class Bystander:
    """An idle process beside the program, which shows the signals that went to all. They stay pending in it."""

    def __init__(self) -> None:
        self._process = _start_idle()
        self._seen: dict[int, float] = {}

    def has_got(self, number: int) -> bool:
        """Whether it shares the signal that the agent has just received."""
        began = time.monotonic()
        if number in self._seen and began < self._seen[number] + _ECHO:
            return True
        while True:
            waited = time.monotonic() - began
            # Asked before the look, so that a signal which comes in between is seen.
            is_round_over = waited > _ONE_ROUND and (waited > _STALLED_ROUND or _is_slurmstepd_idle())
            if number in _pending_in(self._process.pid):
                break
            if is_round_over:
                return False
            time.sleep(0.01)
        used, self._process = self._process, _start_idle()
        self._seen.update(dict.fromkeys(_pending_in(used.pid), time.monotonic()))
        used.communicate()
        return True

    def dismiss(self) -> None:
        self._process.communicate()


def is_in_own_group(pid: int) -> bool:
    """If it is not, a signal that the bystander has got may have missed it."""
    with contextlib.suppress(OSError):
        return os.getpgid(pid) == os.getpgrp()
    return False


def _is_slurmstepd_idle() -> bool:
    """Whether all its threads sleep. One that stalls amid its signals waits for a core or a page instead."""
    pid = str(os.getppid())
    while pid and _status(pid, "Name") != "slurmstepd":
        pid = _status(pid, "PPid")
    with contextlib.suppress(OSError):
        threads = os.listdir(f"/proc/{pid}/task") if pid else []
        return not any(_status(f"{pid}/task/{thread}", "State") in ("R", "D", "T") for thread in threads)
    return True


def _start_idle() -> subprocess.Popen[bytes]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, range(1, 32))
    try:
        return subprocess.Popen(["/bin/sh", "-c", "read _"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env={})
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _pending_in(pid: int) -> list[int]:
    mask = int(_status(pid, "ShdPnd") or "0", 16)
    return [number for number in range(1, 32) if mask >> (number - 1) & 1]


def _status(pid: int | str, field: str) -> str:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", errors="replace") as file:
        return next(("".join(line.split()[1:2]) for line in file if line.startswith(f"{field}:")), "")
    return ""
