"""Learns from NCCL's log which network it has chosen, and says so once.

Where the user has asked for no such log, the watcher's nccl_log.c has NCCL write one to a folder of this task's.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import re
import shutil
import socket
import threading
import time
from typing import Iterator, NamedTuple, Sequence

from .. import layout, output
from ..job import is_first_to, publish
from . import fabric

_SOCKETS = re.compile(rb"NCCL INFO NET/Socket : Using(.*)")
_VERBS = re.compile(rb"NCCL INFO NET/IB : Using([^;\n]*)")
_PROVIDER = re.compile(rb"NCCL INFO NET/OFI Selected [Pp]rovider is ([\w;]+)")
_NETWORK = re.compile(rb"NCCL INFO Using network ([\w .+-]*\w)")
_VERSION = re.compile(rb"NCCL INFO ([NR]CCL version\D*(\d+)\.(\d+).*\n)")
_PRINTS_ITS_VERSION_BEFORE = (2, 22)  # to the standard output, wherever the log goes
_DEVICE = re.compile(rb"\[\d+\]([\w.-]+)")
_TCP_PROVIDERS = ("tcp", "sockets", "net")
_PAUSE = 0.5
_PATIENCE = 20  # pauses between two searches for the user's own files, which may be on a shared file system
_MOST_OF_A_USERS_FILE = 4 << 20


class Choice(NamedTuple):
    network: str  # as NCCL calls it
    through: str  # the devices, or libfabric's provider
    is_tcp: bool
    unused: Sequence[str]  # the node's faster networks, if it is TCP

    @property
    def summary(self) -> str:
        name = f"{self.network} ({self.through})" if self.through else self.network
        return f"{name}, which is plain TCP" if self.is_tcp else name

    @property
    def warning(self) -> str | None:
        if not self.unused:
            return None
        return (
            f"NCCL chose plain TCP between the nodes, though they have {' and '.join(self.unused)}, "
            f"which is many times faster. {fabric.remedy(self.unused[0])}"
        )


@contextlib.contextmanager
def observed(env: dict[str, str], name: str, is_wanted: bool) -> Iterator[None]:
    """Follow the NCCL of a program that gets `env`, to which this adds. `name` is the task's."""
    env.pop("RUNPACK_NCCL_LOG", None)  # a script's task has inherited that of another
    folder = f"{layout.NOTES}/{name}.nccl"
    with contextlib.suppress(OSError):
        if is_wanted:
            shutil.rmtree(folder, ignore_errors=True)
            os.makedirs(folder)
            env["RUNPACK_NCCL_LOG"] = folder
    if "RUNPACK_NCCL_LOG" not in env:
        yield
        return
    reader, has_ended = _Reader(folder, env.get("NCCL_DEBUG_FILE", "")), threading.Event()
    thread = threading.Thread(target=reader.follow, args=(has_ended,), daemon=True)
    output.LISTENERS.append(reader.hear)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join(5)


class _Reader:
    def __init__(self, folder: str, users_file: str) -> None:
        self._folder, self._began = folder, time.time()
        host = glob.escape(socket.gethostname().partition(".")[0])
        self._users_files = glob.escape(users_file).replace("%h", host).replace("%p", "[0-9]*").replace("%%", "%")
        self._offsets: dict[str, int] = {}
        self._in_warning: set[str] = set()
        self._devices: dict[str, str] = {}
        self._provider = ""
        self._told: set[str] = set()

    def follow(self, has_ended: threading.Event) -> None:
        pauses, is_last = 0, False
        while not is_last:
            is_last, pauses = has_ended.wait(_PAUSE), pauses + 1
            for path in glob.glob(f"{glob.escape(self._folder)}/*"):
                with contextlib.suppress(OSError):
                    lines = self._new_lines(path)
                    self.hear(lines)
                    _write(1, b"".join(self._asked_for(path, lines)))
            if self._users_files and not self._told and (is_last or pauses % _PATIENCE == 0):
                self._read_users_files()

    def hear(self, lines: bytes) -> None:
        if b"NCCL INFO " not in lines:
            return
        for network, pattern in (("Socket", _SOCKETS), ("IB", _VERBS)):
            for devices in pattern.findall(lines):
                self._devices[network] = b", ".join(dict.fromkeys(_DEVICE.findall(devices))).decode()
        for provider in _PROVIDER.findall(lines):
            self._provider = provider.decode()
        for network in map(bytes.decode, _NETWORK.findall(lines)):
            if network not in self._told:
                self._told.add(network)
                self._tell(network)

    def _tell(self, network: str) -> None:
        provider = "" if network in ("Socket", "IB") else self._provider
        is_tcp = network == "Socket" or provider.partition(";")[0] in _TCP_PROVIDERS
        unused = fabric.fast_networks() if is_tcp else []
        choice = Choice(network, provider or self._devices.get(network, ""), is_tcp, unused)
        name = hashlib.sha256(repr((network, is_tcp, unused)).encode()).hexdigest()[:16]
        if is_first_to(f"tell-of-{name}"):
            publish(f"{name}.nccl", choice._asdict())
            warning = f"runpack: warning: {choice.warning}\n" if choice.warning else ""
            _write(2, f"runpack: NCCL's network: {choice.summary}\n{warning}".encode())

    def _read_users_files(self) -> None:
        for path in glob.glob(self._users_files):
            with contextlib.suppress(OSError):
                is_ours = os.path.isfile(path) and os.path.getmtime(path) >= self._began - 1
                if is_ours and not self._told and self._offsets.get(path, 0) < _MOST_OF_A_USERS_FILE:
                    self.hear(self._new_lines(path, _MOST_OF_A_USERS_FILE))

    def _new_lines(self, path: str, most: int = -1) -> bytes:
        with open(path, "rb") as file:
            file.seek(self._offsets.get(path, 0))
            data = file.read(most)
        lines = data[: data.rfind(b"\n") + 1]
        self._offsets[path] = self._offsets.get(path, 0) + len(lines)
        return lines

    def _asked_for(self, path: str, lines: bytes) -> Iterator[bytes]:
        """What NCCL would have printed at the user's own level, with which the file's name ends."""
        level = path.rpartition(".")[2]
        for line in lines.splitlines(keepends=True) if level in ("VERSION", "WARN") else ():
            version = _VERSION.search(line)
            if version and (int(version[2]), int(version[3])) >= _PRINTS_ITS_VERSION_BEFORE:
                yield version[1] * is_first_to("tell-of-nccl-version")  # every rank logs it, and one would print it
            if b" NCCL INFO " in line:
                self._in_warning.discard(path)
            elif line == b"\n" or b" NCCL WARN " in line:  # a warning starts with an empty line, and may have several
                self._in_warning.add(path)
            if level == "WARN" and path in self._in_warning:
                yield line


def _write(descriptor: int, text: bytes) -> None:
    with contextlib.suppress(OSError):
        output.write_all(descriptor, text)
