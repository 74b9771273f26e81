"""What a parent does for the one program that it runs, and for the orphans of that."""

from __future__ import annotations

import contextlib
import ctypes
import os

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """They stay this process's descendants, so that it can stop them."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap(child: int) -> int | None:
    """Collect all that have ended. Gives the status of `child` if it is one of them, negative for a signal."""
    status = None
    with contextlib.suppress(ChildProcessError):
        for pid, raw in iter(lambda: os.waitpid(-1, os.WNOHANG), (0, 0)):
            if pid == child:
                status = -os.WTERMSIG(raw) if os.WIFSIGNALED(raw) else os.WEXITSTATUS(raw)
    return status


def has_exited(child: int) -> bool:
    """Whether it has ended by this very moment. It is left for `reap`."""
    try:
        return os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:
        return True
