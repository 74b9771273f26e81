"""Notes which revisions of the Hugging Face cache a job reads, by asking the kernel which files are opened."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import glob
import os
import select
import struct
import sys
import threading
from typing import Iterator

from . import layout
from .job import publish

_HUB = layout.HUGGING_FACE + "/hub"
_IN_OPEN, _IN_Q_OVERFLOW, _IN_ISDIR = 0x20, 0x4000, 0x40000000
_EVENT = struct.Struct("iIII")
_SNAPSHOTS = "*--*/snapshots/*"  # a revision is known by this folder
# A snapshot holds links into its repository's blobs, which may lead on to those that all repositories share.
_WATCHED = ("*--*/refs", "*--*/blobs", "blobs/??", _SNAPSHOTS)


def watch(report_name: str) -> None:
    """From now on, publish a report for each revision that is used."""
    libc = ctypes.CDLL(None)
    if not os.path.isdir(_HUB):
        return
    queue = libc.inotify_init1(os.O_CLOEXEC)
    folders = {libc.inotify_add_watch(queue, os.fsencode(f), _IN_OPEN): f for part in _WATCHED for f in _find(part)}
    if queue < 0 or -1 in folders:
        _warn_of_gaps()
    if queue < 0:
        return
    stop, stopper = os.pipe()
    opened = _opened_files(queue, folders, stop)
    listener = threading.Thread(target=_report, args=(opened, _find(_SNAPSHOTS), report_name), daemon=True)
    listener.start()
    atexit.register(listener.join, 30)
    atexit.register(os.close, stopper)  # runs first


@functools.lru_cache(maxsize=None)
def _warn_of_gaps() -> None:
    print("runpack: warning: the node is at a limit of inotify, so hub_revisions may lack some", file=sys.stderr)


def _opened_files(queue: int, folders: dict[int, str], stop: int) -> Iterator[str]:
    seen: set[tuple[int, str]] = set()
    while queue in select.select([queue, stop], [], [])[0]:
        events = os.read(queue, 65536)
        while events:
            number, mask, _, length = _EVENT.unpack_from(events)
            name = os.fsdecode(events[_EVENT.size : _EVENT.size + length].rstrip(b"\0"))
            events = events[_EVENT.size + length :]
            if mask & _IN_Q_OVERFLOW:
                _warn_of_gaps()
            if name and not mask & _IN_ISDIR and (number, name) not in seen:
                seen.add((number, name))
                yield f"{folders[number]}/{name}"


def _report(opened: Iterator[str], there_before: set[str], report_name: str) -> None:
    used: set[str] = set()

    def note(snapshots: set[str]) -> None:
        for snapshot in snapshots - used:
            used.add(snapshot)
            repository, _, revision = os.path.relpath(snapshot, _HUB).split("/", 2)
            publish(f"{report_name}.{len(used)}.hub", {"repository": repository, "revision": revision})

    in_doubt = []
    for holders in filter(None, map(_snapshots_with, opened)):
        if len(holders) == 1:
            note(holders)  # at once, since the job may be killed
        else:
            in_doubt.append(holders)
    note(_find(_SNAPSHOTS) - there_before)  # downloaded by the job
    # Revisions that differ in none of the files that were read cannot be told apart, so all of them count.
    for holders in in_doubt:
        if not holders & used:
            note(functools.reduce(lambda left, other: left & other or left, in_doubt, holders))


def _snapshots_with(file: str) -> set[str]:
    repository, part = os.path.relpath(file, _HUB).split("/")[:2]
    if part == "refs":
        with contextlib.suppress(OSError), open(file, errors="replace") as ref:
            return _find(f"{glob.escape(repository)}/snapshots/*") & {f"{_HUB}/{repository}/snapshots/{ref.read()}"}
        return set()
    snapshots = _find(_SNAPSHOTS if repository == "blobs" else f"{glob.escape(repository)}/snapshots/*")
    real = os.path.realpath(file)
    return {snapshot for snapshot in snapshots if real in _files_of(snapshot)}


@functools.lru_cache(maxsize=None)
def _files_of(snapshot: str) -> set[str]:
    return {os.path.realpath(f"{folder}/{name}") for folder, _, names in os.walk(snapshot) for name in names}


def _find(pattern: str) -> set[str]:
    return set(glob.glob(f"{_HUB}/{pattern}"))
