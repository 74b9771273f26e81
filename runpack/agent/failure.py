"""Reports the failure that came first, and not those that it caused in other ranks."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time

from . import layout
from .job import mark, publish

TRACEBACK = "Traceback (most recent call last)"
# What a rank says when a peer has died under it.
_ECHO = re.compile(
    r"Connection (closed|reset) by peer|Connection refused|Broken pipe|remote process exited|ncclRemoteError"
    r"|DistNetworkError|DistStoreError|RendezvousConnectionError|Failed to recv|Watchdog caught collective"
    r"|gloo/transport|NCCL communicator was aborted|rendezvous timed out"
    r"|RemoteDisconnected|Server disconnected|IncompleteRead|ConnectError|APIConnectionError|Connect call failed",
    re.IGNORECASE,
)
# A Python process closes its sockets well before it exits, so its peers can be the first to end.
_ECHO_DELAY = 5.0
_TAIL_LINES = 60


def exists(step: str) -> bool:
    return step + ".failure" in os.listdir(layout.REPORTS)


def claim(
    step: str, rank: int | None, status: int, last_output: str, out_of_memory: bool = False, cause: str | None = None
) -> None:
    """Report a failure, unless another was reported first. `status` is negative for a signal."""
    text = _last_error(last_output)
    echo = bool(_ECHO.search(text)) and status != -9
    deadline = time.monotonic() + (_ECHO_DELAY if echo else 0)
    while time.monotonic() < deadline and not exists(step):
        time.sleep(0.1)
    report = {
        "code": exit_code(status),
        "signal": -status if status < 0 else None,
        "step": step,
        "rank": rank,
        "node": os.uname().nodename,
        "echo": echo,
        "out_of_memory": out_of_memory,
        "output": text,
        **({"cause": cause} if cause else {}),
    }
    publish(step + ".failure", report)
    _tell_job_script(step)


def _tell_job_script(step: str) -> None:
    """Give the two facts that the job script acts on a file each.

    Every claimant does so for the claim that stands, since the first to exit gets the others killed.
    """
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):  # the program can write there too
        with open(f"{layout.REPORTS}/{step}.failure") as file:
            first = json.load(file)
        if not first["echo"]:
            mark(step + ".failed-by-itself")
        publish(step + ".exit-code", first["code"])


def exit_code(status: int) -> int:
    return 128 - status if status < 0 else status


def oom_kills() -> int:
    """How many processes the kernel has killed for memory on this node."""
    with open("/proc/vmstat") as file:
        return next((int(line.split()[1]) for line in file if line.startswith("oom_kill ")), 0)


def is_out_of_memory(status: int, oom_kills_before: int) -> bool:
    return exit_code(status) == 137 and oom_kills() > oom_kills_before


def _last_error(output: str) -> str:
    lines = [line.rpartition("\r")[2] for line in output.rstrip().split("\n")]
    starts = [index for index, line in enumerate(lines) if TRACEBACK in line]
    starts = starts or [index for index, line in enumerate(lines) if "Fatal Python error" in line]
    return "\n".join(lines[starts[-1] :][-_TAIL_LINES:] if starts else lines[-15:])
