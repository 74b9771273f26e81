"""Where the stack keeps its files, and how it runs its own set-up commands."""

import fcntl
import os
import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
FILES = Path(__file__).resolve().parent / "files"
IS_ROOT = os.geteuid() == 0
ADMIN_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def area(name):
    """A folder that every account can read, which the checkout and root's home often are not."""
    top = Path(f"/var/tmp/runpack-tests-{os.geteuid()}")
    top.mkdir(exist_ok=True)
    if top.lstat().st_uid != os.geteuid():
        raise PermissionError(f"{top} belongs to someone else, and the tests would run programs from it")
    (top / name).mkdir(exist_ok=True)
    return top / name


@contextmanager
def locked(path):
    with open(path, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def call(*argv, env=None):
    """Run a set-up command and return its output, which is replayed if it fails."""
    done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if done.returncode:
        raise RuntimeError(describe(done))
    return done.stdout


def describe(done):
    return (
        f"status {done.returncode} from: {shlex.join(map(str, done.args))}\n"
        f"--- stdout\n{done.stdout}\n--- stderr\n{done.stderr}"
    )
