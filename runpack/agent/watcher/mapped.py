"""Finds the shared libraries that running processes have loaded.

A process notes its own at its next dlopen or at its exit. One that is killed would otherwise take the last along.
"""

from __future__ import annotations

import contextlib
import os
import re
from typing import Iterable

_EXECUTABLE = re.compile(rb" r-xp \S+ \S+ \d+ +(/.*\.so[.\d]*)\n")


def libraries_of(pids: Iterable[int]) -> set[str]:
    found: set[bytes] = set()
    for pid in pids:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb") as file:
            found.update(_EXECUTABLE.findall(file.read()))
    return set(map(os.fsdecode, found))
