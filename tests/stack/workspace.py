"""Temporary folders with hosts in them, which get removed even if their maker was killed."""

import fcntl
import secrets
import subprocess
from contextlib import contextmanager

from tests.stack.host import Host
from tests.stack.system import IS_ROOT, area, call, locked

_DELETE = ("rm", "-rf", "--one-file-system")


@contextmanager
def temporary(kind):
    """The folder is locked while in use. The kernel frees the lock of a killed run for the next to see."""
    live = area("live")
    with locked(live.with_suffix(".lock")):
        for other in live.iterdir():
            if _is_abandoned(other):
                _remove(other)
        folder = live / f"{kind}-{secrets.token_hex(4)}"
        folder.mkdir()
        lock = (folder / "in-use").open("w")
        fcntl.flock(lock, fcntl.LOCK_EX)
    with lock:
        try:
            yield folder
        finally:
            if not _is_kept(folder):
                remove(folder)


def keep(folder):
    """Let it outlive this process, for as long as its hosts run."""
    (folder / "keep").touch()


def host(folder, name):
    return Host(folder / "hosts" / name)


def remove(folder):
    with locked(area("live").with_suffix(".lock")):
        _remove(folder)


def delete_tree(folder):
    if folder.exists():
        _make_writable(folder)
        call(*_DELETE, folder)


def _make_writable(folder):
    if not IS_ROOT:
        call("chmod", "-R", "u+rwX", folder)  # tests make read-only folders


def _remove(folder):
    """Its files go in the background, as a test run's store takes half a minute to delete."""
    for machine in _hosts(folder):
        machine.remove()
    if folder.exists():
        _make_writable(folder)
        trash = folder.rename(area("trash") / folder.name).parent
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(["setsid", "--fork", *_DELETE, *trash.iterdir()], check=True, **streams)


def _hosts(folder):
    return [Host(path) for path in folder.glob("hosts/*")]


def _is_kept(folder):
    return (folder / "keep").exists() and any(machine.holder for machine in _hosts(folder))


def _is_abandoned(folder):
    with (folder / "in-use").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return not _is_kept(folder)
