"""Measures what a job uses of each node: CPUs, memory and GPUs.

Each task has a sampler, since only its own container may read its processes' memory. They leave their samples in a
folder of the node, and whichever finds the node's report overdue writes it anew. So a report has a fixed size.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import resource
import select
import signal
import socket
import subprocess
import time
from typing import Any, Iterator, Mapping, Sequence

from . import layout
from .job import write_atomically
from .processes import ProcessTree

_FIRST_PAUSE, _USUAL_PAUSE, _LONGEST_PAUSE = 1.0, 10.0, 30.0
_YOUNG = 600.0  # seconds for which a task keeps the usual pause
_COST = 500  # sampling takes no more than one part in this many of a core
_PATIENCE = 2.0  # for the last sample
_GPU_FIELDS = "index,uuid,utilization.gpu,memory.used,memory.total"


@contextlib.contextmanager
def sampled(node: str, env: Mapping[str, str], has_gpus: bool) -> Iterator[None]:
    """Sample this process's descendants for as long as the block lasts. It must not have threads or children yet."""
    task, (ours, theirs) = os.getpid(), socket.socketpair()
    with contextlib.suppress(OSError):
        child = os.fork()
        if not child:
            try:
                if not os.fork():  # as no descendant of the task, it gets none of the program's signals
                    _detach(theirs.fileno())
                    Sampler(task, node, env, has_gpus, f"{layout.TMP}/usage", layout.REPORTS).serve(theirs)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    theirs.close()
    try:
        yield
    finally:
        with ours, contextlib.suppress(OSError):
            ours.settimeout(_PATIENCE)
            ours.sendall(b"%d" % (resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10))
            ours.recv(1)


def _detach(kept: int) -> None:
    """It ends when its task does, and holds none of the job's pipes open."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nothing, descriptor)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor != kept:
            with contextlib.suppress(OSError):
                os.close(descriptor)
    os.chdir("/")


class Sampler:
    def __init__(self, task: int, node: str, env: Mapping[str, str], has_gpus: bool, tmp: str, reports: str) -> None:
        self._task, self._env = task, env
        self._folder, self._report = f"{tmp}/{node}", f"{reports}/{node}.usage"
        self._own = f"{self._folder}/{os.urandom(8).hex()}.task"
        chosen = env.get("CUDA_VISIBLE_DEVICES")
        self._gpus = [] if not has_gpus else ["all"] if chosen is None else chosen.split(",")
        self._began = self._moment = time.monotonic()
        self._seconds = _cpu_seconds(task, ())
        self._cores: float | None = None
        os.makedirs(self._folder, exist_ok=True)

    def serve(self, task: socket.socket) -> None:
        """Until the task sends the peak memory of its largest process, or dies."""
        pause = _FIRST_PAUSE
        while not select.select([task], [], [], pause)[0]:
            usual = _USUAL_PAUSE if time.monotonic() - self._began < _YOUNG else _LONGEST_PAUSE
            before = sum(os.times()[:4])
            with contextlib.suppress(OSError):
                self.sample(max(min(2 * pause, usual), pause))
            pause = max(min(2 * pause, usual), _COST * (sum(os.times()[:4]) - before))
        self.sample(0, int(task.recv(32) or 0))

    def sample(self, pause: float, largest: int = 0) -> None:
        """`pause` is the time until the next sample, and 0 for the last."""
        below = [process.pid for process in ProcessTree("").descendants(self._task)]
        now, seconds = time.monotonic(), _cpu_seconds(self._task, below)
        if self._cores is None or now - self._moment >= _FIRST_PAUSE / 2:  # the kernel counts in ticks
            self._cores = max(seconds - self._seconds, 0) / max(now - self._moment, 0.05)
        self._moment, self._seconds = now, seconds
        own = {
            "cores": self._cores,
            "memory": sum(map(_memory, below)),
            "cpus": sorted(os.sched_getaffinity(0)),
            "gpus": self._gpus,
            "until": time.time() + 3 * pause + _LONGEST_PAUSE,  # a task that is killed cannot take it back
        }
        _write(self._own, own)
        with open(f"{self._folder}/lock", "w") as lock:
            with contextlib.suppress(OSError):  # without locks, a peak may be lost
                fcntl.flock(lock, fcntl.LOCK_EX)
            self._update_node(pause, largest)

    def _update_node(self, pause: float, largest: int) -> None:
        now, state = time.time(), f"{self._folder}/node"
        found = (_read(f"{self._folder}/{name}") for name in os.listdir(self._folder) if name.endswith(".task"))
        tasks = [task for task in found if task.get("until", 0) > now]
        node = _read(state)
        cpus = len({cpu for task in tasks for cpu in task["cpus"]})
        cores, memory = min(sum(task["cores"] for task in tasks), cpus), sum(task["memory"] for task in tasks)
        limit = self._env.get("SLURM_MEM_PER_NODE", "")
        node.update(
            node=socket.gethostname(),
            cpus=max(cpus, node.get("cpus", 0)),
            cores=_with_peak(node.get("cores"), round(cores, 2)),
            memory=_with_peak(node.get("memory"), memory, largest),
            memory_limit=int(limit) << 20 if limit.isdecimal() else 0,
        )
        is_due = now - node.get("time", 0) >= pause / 2 if pause else len(tasks) == 1
        if not pause:
            os.unlink(self._own)
        if is_due:
            node["time"] = now
            if pause:
                node["gpus"] = self._with_gpus(node.get("gpus", {}), {gpu for task in tasks for gpu in task["gpus"]})
        _write(state, node)
        if is_due:
            _write(self._report, node)

    def _with_gpus(self, known: dict[str, Any], chosen: set[str]) -> dict[str, Any]:
        gpus = {index: dict(gpu, busy=_idle(gpu["busy"]), memory=_idle(gpu["memory"])) for index, gpu in known.items()}
        for index, uuid, busy, used, total in self._ask_nvidia() if chosen else ():
            if chosen & {"all", index} or any(name.startswith("GPU-") and uuid.startswith(name) for name in chosen):
                before = known.get(index, {})
                gpus[index] = {
                    "busy": _with_peak(before.get("busy"), _number(busy, 1)),
                    "memory": _with_peak(before.get("memory"), _number(used, 1 << 20)),
                    "memory_limit": _number(total, 1 << 20) or 0,
                }
        return gpus

    def _ask_nvidia(self) -> list[list[str]]:
        argv = ["nvidia-smi", f"--query-gpu={_GPU_FIELDS}", "--format=csv,noheader,nounits"]
        env = {name: self._env[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in self._env}
        try:
            text = subprocess.run(argv, env=env, capture_output=True, timeout=5).stdout.decode(errors="replace")
        except (OSError, subprocess.TimeoutExpired):
            return []
        rows = ([field.strip() for field in row.split(",")] for row in text.splitlines())
        return [row for row in rows if len(row) == 5 and row[0].isdecimal()]


def _with_peak(before: Mapping[str, Any] | None, now: float | None, floor: int | None = None) -> dict[str, Any]:
    known = [value for value in (before["peak"] if before else None, now, floor) if value is not None]
    return {"now": now, "peak": max(known, default=None)}


def _idle(gauge: Mapping[str, Any]) -> dict[str, Any]:
    return dict(gauge, now=None)


def _number(text: str, unit: int) -> int | None:
    """None for `[N/A]`, as of a GPU that is split up."""
    return int(text) * unit if text.isdecimal() else None


def _cpu_seconds(task: int, below: Sequence[int]) -> float:
    """Of the living processes, and of those that they or the task have waited for."""
    ticks = 0
    for pid in (task, *below):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
            ticks += sum(map(int, file.read().rpartition(b")")[2].split()[13 if pid == task else 11 : 15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def _memory(pid: int) -> int:
    """Its share of the pages that it has in memory, so that forked data loaders do not count the data set again."""
    for name, key in (("smaps_rollup", b"Pss:"), ("status", b"VmRSS:")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
            return sum(int(row.split()[1]) << 10 for row in file if row.startswith(key))
    return 0


def _read(path: str) -> dict[str, Any]:
    try:
        with open(path) as file:
            return dict(json.load(file))
    except (OSError, ValueError):
        return {}


def _write(path: str, content: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(content).encode())
