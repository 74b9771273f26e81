"""Builds the libraries of the watcher and the shield with zig, for each kind of machine that a job may run on."""

from __future__ import annotations

import fcntl
import hashlib
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

WATCHER = Path(__file__).parent / "runpack/agent/watcher"
SHIELD = WATCHER.parent / "shield.c"
MACHINES = ("x86_64", "aarch64")
GLIBC = "2.17"
FLAGS = (
    "-std=gnu11 -O2 -shared -fPIC -fvisibility=hidden -fno-delete-null-pointer-checks -U_FORTIFY_SOURCE"
    " -Wall -Wextra -Wshadow -Werror"
).split()
FLAGS.append(f"-Wl,--version-script={WATCHER}/source/versions.map")


def sources() -> list[Path]:
    return sorted(WATCHER.glob("source/*.c"))


def build_libraries() -> None:
    """Bring watcher/lib/MACHINE.so and lib/shield-MACHINE.so up to date with the source."""
    inputs = [Path(__file__), SHIELD, *sorted(WATCHER.glob("source/*"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
    folder = WATCHER / "lib"
    folder.mkdir(exist_ok=True)
    libraries = {folder / f"{machine}.so": (machine, sources()) for machine in MACHINES}
    libraries |= {SHIELD.parent / f"lib/shield-{machine}.so": (machine, [SHIELD]) for machine in MACHINES}
    with open(folder / "built-from", "a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        if stamp.read() == digest and all(library.exists() for library in libraries):
            return
        with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(MACHINES)) as pool:
            compiled = pool.map(lambda job: _compile(*job, scratch), libraries.values())
            for library, content in zip(libraries, compiled, strict=True):
                library.parent.mkdir(exist_ok=True)
                library.write_bytes(content)
        stamp.truncate(0)
        stamp.write(digest)


def _compile(machine: str, files: list[Path], scratch: str) -> bytes:
    library = Path(tempfile.mkdtemp(dir=scratch), "library.so")
    # Bound at once, since binding at the first call needs more stack than a signal handler may have.
    options = ["-target", f"{machine}-linux-gnu.{GLIBC}", "-s", "-Wl,-z,now", "-o", library]
    caches = dict.fromkeys(("ZIG_LOCAL_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR"), scratch)
    command = [sys.executable, "-m", "ziglang", "cc", *FLAGS, *options, *files]
    subprocess.run(command, env=caches | dict(os.environ), check=True)
    return library.read_bytes()


class BuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_libraries()
