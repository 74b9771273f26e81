"""Runs a job script as a child of this process: on a workstation, or inside an allocation."""

from __future__ import annotations

import signal
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from runpack.base import process, signals
from runpack.runs import events
from runpack.runs.folder import RunFolder


def start(folder: RunFolder, env: Mapping[str, str], stdin: int) -> process.Child:
    folder.log.parent.mkdir(parents=True, exist_ok=True)
    with folder.log.open("ab") as log:
        # In a session of its own, so that Ctrl-C reaches runpack alone and the job stops in good order.
        return process.start(
            ["bash", folder.script], cwd=folder.path, env=env, stdin=stdin, stdout=log, stderr=log, own_session=True
        )


def run_interactively(argv: process.Argv, env: Mapping[str, str], cwd: Path | None = None) -> int:
    """Run a command with this process's streams, and return its exit code as a shell would give it."""
    with signals.handling(signals.do_nothing, signal.SIGINT):  # Ctrl-C is for the command
        code = process.start(argv, cwd=cwd, env=env, stdin=None).wait()
    return code if code >= 0 else 128 - code


def announce(folders: Sequence[RunFolder], pid: int, event: str = "launched") -> None:
    """Note which process answers for these runs, so that others can tell whether they are alive."""
    owner = (socket.gethostname(), str(pid), _start_time(pid) or "gone")
    for folder in folders:
        events.append(folder, event, *owner)


def is_alive(owner: events.Owner) -> bool | None:
    """None if it is on another host."""
    return _start_time(owner.pid) == owner.start_time if owner.host == socket.gethostname() else None


def _start_time(pid: int) -> str | None:
    """Tells a process from a later one with the same pid."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if fields[0] == b"Z" else fields[19].decode()
