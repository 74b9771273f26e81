"""Reports what a step leaves for later ones in folders that the next attempt will not have."""

from __future__ import annotations

import contextlib
import fnmatch
import hashlib
import json
import os
import re
import stat
import time
from typing import Iterator, Mapping

from . import environment, layout, machine
from .job import publish
from .task_group import TaskGroup, TaskId

_SHARED_MEMORY = "/dev/shm"
# What libraries drop for themselves. Anything else counts, since to repeat a step in vain costs only time.
_LITTER = re.compile(
    "|".join(
        map(
            fnmatch.translate,
            "__pycache__ _remote_module_non_scriptable.py torchelastic_* torchinductor_* pymp-* hsperfdata_* "
            "torch_[0-9]*_[0-9]*_[0-9]* sem.* nccl-?????? __KMP_REGISTERED_LIB_* deepspeed_allreduce_buffer* "
            "cuda.shm.* ompi.* spmix_appdir_* sm_segment.* vader_segment.* mpich_shm_* ucx_shm_*".split(),
        )
    )
)
_MOST_EMPTY = 1000  # more than these are not made anew: their step runs again


class Staging:
    """One task's share. The last of a node's tasks to end looks, when no other has files in use."""

    def __init__(self, group: TaskGroup, task: TaskId, tmp: str, env: Mapping[str, str]) -> None:
        self._group, self._task = group, task
        self._node = f"node{group.job_node(task)}"
        self._notes = f"{layout.NOTES}/{self._node}"
        self._folders = (tmp, "/tmp", "/var/tmp")
        configs = (f"{tmp}/config/{name}" for name in os.listdir(layout.CONFIG))
        caches = (os.path.normpath(env[name]) for name in environment.NODE_CACHES)
        self._skipped = {f"{tmp}/{environment.BACKGROUND}", *configs, *caches, *environment.node_caches(tmp).values()}
        self._started = time.time()

    def restore_empty(self) -> None:
        """Make the empty files and folders that a skipped step had left."""
        with contextlib.suppress(OSError, ValueError), open(f"{layout.ATTEMPT}/{self._node}.empty") as file:
            for path in json.load(file):
                _make(path)

    def report(self) -> None:
        ended = f"{self._notes}/{self._group.name}.ended"
        _make(f"{ended}/{self._task.local_task}-{self._started}")
        starts = [float(name.partition("-")[2]) for name in os.listdir(ended)]
        if len(starts) == self._group.tasks_per_node:
            self._skipped |= machine.mount_points()  # a checkout or a data set that lies below /tmp lasts
            self._report_private()
            self._report_shared_memory(min(starts))

    def note_present(self) -> None:
        """What a background step has made so far it will make again, so the next step does not answer for it."""
        self._skipped |= machine.mount_points()
        with contextlib.suppress(OSError):
            _make(f"{self._notes}/{self._look()[1]}")

    def _look(self) -> tuple[str | None, str, list[str]]:
        """One of the files in the private folders, a name for the state of them all, and what is empty there."""
        example, total = None, 0
        empty: list[str] = []
        for path, status in (found for folder in self._folders for found in self._walk(folder)):
            is_folder = stat.S_ISDIR(status.st_mode)
            if (is_folder or not status.st_size) and len(empty) < _MOST_EMPTY:
                empty.append(path + "/" * is_folder)
            elif not is_folder:
                example = example or path
                stamp = os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns}")
                total ^= int.from_bytes(hashlib.sha256(stamp).digest()[:16], "big")  # in any order
        return example, f"held-{total:x}", empty

    def _report_private(self) -> None:
        example, name, empty = self._look()
        state = f"{self._notes}/{name}"
        if not example:
            self._publish("cleared", None)
        elif not os.path.exists(state):
            self._publish("private", example)
        for earlier in fnmatch.filter(os.listdir(self._notes), "held-*"):
            with contextlib.suppress(FileNotFoundError):  # two tasks can both be last
                os.unlink(f"{self._notes}/{earlier}")
        _make(state)
        self._publish("empty", empty)

    def _report_shared_memory(self, since: float) -> None:
        """It is the whole node's, so only the user's new files count."""
        for path, status in self._walk(_SHARED_MEMORY):
            is_content = status.st_size and not stat.S_ISDIR(status.st_mode)
            if is_content and status.st_uid == os.getuid() and status.st_ctime >= since:
                self._publish("shm", path)
                return

    def _publish(self, kind: str, content: object) -> None:
        publish(f"{self._group.name}.{self._node}.{kind}", content)

    def _walk(self, top: str) -> Iterator[tuple[str, os.stat_result]]:
        folders = [top]
        while folders:
            with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if entry.path in self._skipped or _LITTER.match(entry.name):
                        continue
                    with contextlib.suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        if stat.S_ISDIR(status.st_mode):
                            folders.append(entry.path)
                        if stat.S_IFMT(status.st_mode) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
                            yield entry.path, status


def _make(path: str) -> None:
    """An empty file, or a folder if the path ends with a slash, unless it is there."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if not os.path.lexists(path):
        open(path, "a").close()
