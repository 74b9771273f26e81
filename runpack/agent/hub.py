"""Notes which revisions of the Hugging Face cache a job reads, by asking the kernel which files are opened."""

from __future__ import annotations

import ctypes
import glob
import os
import struct
import threading

from . import layout
from .job import publish

_IN_OPEN = 0x20
_EVENT = struct.Struct("iIII")


def watch(report_name: str) -> None:
    """From now on, publish a report for each revision that is used."""
    libc = ctypes.CDLL(None)
    repositories = glob.glob(layout.HUGGING_FACE + "/hub/*--*")
    queue = libc.inotify_init1(os.O_CLOEXEC) if repositories else -1
    if queue < 0:
        return
    watched = {
        libc.inotify_add_watch(queue, os.fsencode(f"{repository}/{part}"), _IN_OPEN): (repository, part)
        for repository in repositories
        for part in ("refs", "blobs")
    }
    threading.Thread(target=_listen, args=(queue, watched, report_name), daemon=True).start()


def _listen(queue: int, watched: dict[int, tuple[str, str]], report_name: str) -> None:
    seen: set[tuple[int, str]] = set()
    used: dict[str, set[str]] = {}
    while True:
        events = os.read(queue, 65536)
        while events:
            number, _, _, length = _EVENT.unpack_from(events)
            name = os.fsdecode(events[_EVENT.size : _EVENT.size + length].rstrip(b"\0"))
            events = events[_EVENT.size + length :]
            if not name or number not in watched or (number, name) in seen:
                continue
            seen.add((number, name))
            repository, part = watched[number]
            known = used.setdefault(repository, set())
            candidates = _revisions(repository, part, name)
            # A file that several revisions share says nothing new once one of them is known.
            if len(candidates) == 1 and not candidates & known:
                known |= candidates
                report = {"repository": os.path.basename(repository), "revision": min(candidates)}
                publish(f"{report_name}.{len(seen)}.hub", report)


def _revisions(repository: str, part: str, name: str) -> set[str]:
    try:
        if part == "refs":
            with open(f"{repository}/refs/{name}") as file:
                return {file.read().strip()}
        return {
            revision
            for revision in os.listdir(f"{repository}/snapshots")
            for folder, _, files in os.walk(f"{repository}/snapshots/{revision}")
            if any(os.path.basename(os.path.realpath(f"{folder}/{file}")) == name for file in files)
        }
    except OSError:
        return set()
