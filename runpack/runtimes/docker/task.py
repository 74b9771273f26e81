"""Runs one container through Docker. In a local job script it stands where `singularity exec` does.

task [--nv | --rocm] [--ro|--rw SOURCE TARGET]... -- IMAGE COMMAND...
"""

from __future__ import annotations

import contextlib
import os
import secrets
import signal
import socket
import sys
import termios
import threading
import tty
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from docker import APIClient
from docker.errors import APIError
from docker.types import DeviceRequest, LogConfig, Mount
from docker.utils.socket import STDERR, frames_iter

from runpack.base.errors import RunpackError
from runpack.base.files import CHUNK, is_within
from runpack.runtimes import engine

_RELAYED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_CANNOT_START = 125  # as from `docker run`
_GPU_HINT = "NVIDIA GPUs need the NVIDIA Container Toolkit. To run without GPUs: --gpus-per-node 0"


class DockerBind(NamedTuple):
    source: str
    target: str
    read_only: bool


class Task(NamedTuple):
    image: str
    command: Sequence[str]
    binds: Sequence[DockerBind]  # outer ones first
    gpu_flag: str | None


def parse(words: list[str]) -> Task:
    gpu_flag = words.pop(0) if words[0] in ("--nv", "--rocm") else None
    binds = []
    while (flag := words.pop(0)) != "--":
        binds.append(DockerBind(words.pop(0), words.pop(0), read_only=flag == "--ro"))
    return Task(words[0], words[1:], binds, gpu_flag)


def run(task: Task) -> int:
    name, is_terminal = f"runpack-{secrets.token_hex(6)}", os.isatty(0) and os.isatty(1)
    with _removed_afterwards(name), engine.failures("run the container", _GPU_HINT if task.gpu_flag else ""):
        api = engine.connect()
        _make_mount_points(task.binds)
        api.create_container(task.image, name=name, tty=is_terminal, **settings(task, api))
        # Attached before the start, so that no output is lost.
        stream = api.attach_socket(name, params=dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1))
        api.start(name)
        _relay_signals(api, name, is_terminal)
        with _raw_terminal() if is_terminal else contextlib.nullcontext():
            _relay_streams(stream, is_terminal)
        return int(api.wait(name)["StatusCode"])


def settings(task: Task, api: APIClient) -> dict[str, Any]:
    # In a rootless engine it is root that stands for the user.
    is_rootless = any("name=rootless" in option for option in api.info().get("SecurityOptions") or ())
    env = {"RUNPACK_TASK": os.environ["RUNPACK_TASK"], "LANG": "C", "TERM": os.environ.get("TERM", "dumb")}
    entry = resources.files("runpack.runtimes.docker").joinpath("entry.sh").read_text()
    host_config = api.create_host_config(
        mounts=[Mount(bind.target, bind.source, type="bind", read_only=bind.read_only) for bind in task.binds],
        read_only=True,
        init=True,
        network_mode="host",  # the tasks of a rehearsal meet on loopback
        ipc_mode="host",  # Docker's own 64 MB of /dev/shm are too little for a DataLoader
        group_add=[] if is_rootless else list(map(str, os.getgroups())),
        security_opt=["label=disable"],  # or SELinux denies the mounts
        log_config=LogConfig(type="none"),
        device_requests=[DeviceRequest(count=-1, capabilities=[["gpu"]])] if task.gpu_flag == "--nv" else None,
        devices=["/dev/kfd", "/dev/dri"] if task.gpu_flag == "--rocm" else None,
    )
    return {
        "command": ["/bin/sh", "-c", entry, entry, *task.command],
        "user": "0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}",
        "environment": env,
        "stdin_open": True,
        "host_config": host_config,
    }


def _make_mount_points(binds: Sequence[DockerBind]) -> None:
    """Docker would make them as root, in the user's own folders."""
    for index, bind in enumerate(binds):
        outer = next((other for other in reversed(binds[:index]) if is_within(bind.target, other.target)), None)
        if not outer:
            continue
        point = Path(outer.source, os.path.relpath(bind.target, outer.target))
        if not os.path.lexists(point) and is_within(point.resolve(), os.path.realpath(outer.source)):
            point.parent.mkdir(parents=True, exist_ok=True)
            make = point.mkdir if os.path.isdir(bind.source) else point.touch
            make(exist_ok=True)


@contextlib.contextmanager
def _removed_afterwards(name: str) -> Iterator[None]:
    """A container outlives its client. So a child removes it once this process lets go of a pipe, even by dying."""
    watched, held = os.pipe()
    awaited, unready = os.pipe()
    if not (child := os.fork()):
        try:
            os.setsid()
            os.close(held)
            for number in _RELAYED:
                signal.signal(number, signal.SIG_IGN)
            os.close(unready)
            os.read(watched, 1)
            engine.connect().remove_container(name, force=True)
        finally:
            os._exit(0)
    try:
        os.close(unready)
        os.read(awaited, 1)  # until then, a kill of this process's group would take the child along
        yield
    finally:
        for end in (held, watched, awaited):
            os.close(end)
        os.waitpid(child, 0)


def _relay_signals(api: APIClient, name: str, is_terminal: bool) -> None:
    def relay(number: int, _frame: object) -> None:
        with contextlib.suppress(APIError):  # it has just ended
            if number == signal.SIGWINCH:
                size = os.get_terminal_size()
                api.resize(name, height=size.lines, width=size.columns)
            else:
                api.kill(name, number)

    for number in _RELAYED:
        signal.signal(number, relay)
    if is_terminal:
        signal.signal(signal.SIGWINCH, relay)
        relay(signal.SIGWINCH, None)


def _relay_streams(stream: Any, is_terminal: bool) -> None:
    connection = getattr(stream, "_sock", stream)  # the library wraps a Unix socket in a reader

    def send_input() -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, CHUNK):
                connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)

    threading.Thread(target=send_input, daemon=True).start()
    for kind, data in frames_iter(stream, is_terminal):  # type: ignore[no-untyped-call]
        output = sys.stderr.buffer if kind == STDERR else sys.stdout.buffer
        output.write(data)
        output.flush()


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setraw(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)


if __name__ == "__main__":
    try:
        sys.exit(run(parse(sys.argv[1:])))
    except RunpackError as error:
        print(f"runpack: {error}", file=sys.stderr)
        sys.exit(_CANNOT_START)
