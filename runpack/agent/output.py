"""Passes a program's output on by whole lines, so that ranks do not cut into each other's."""

from __future__ import annotations

import contextlib
import fcntl
import os
import termios
import time
from typing import BinaryIO, Callable, Iterable

from .job import noting_loss
from .masking import Masker

_TAIL_BYTES = 32768
_LONGEST_WAIT = 1.0  # for the end of a line
_PROMPTS = (b"(Pdb) ", b"(Pdb++) ", b"ipdb> ", b">>> ")
LISTENERS: list[Callable[[bytes], None]] = []  # of all that this agent's children print
_STREAMS: list[Stream] = []


class Stream:
    def __init__(
        self,
        source: int,
        destination: int,
        log: BinaryIO | None,
        secrets: Iterable[str],
        on_lines: Callable[[bytes], None] = lambda _: None,
    ) -> None:
        self.source = source
        self.tail = b""
        self._destination = destination
        self._log = log
        self._on_lines = on_lines
        self._masker = Masker(secrets)
        self._pending = b""
        self._pending_since = 0.0
        self._is_moving = self._is_finished = False
        _STREAMS.append(self)

    def pump(self) -> bool:
        """Move what can be read now. False at the end of the stream."""
        self._is_moving = True
        try:
            data = os.read(self.source, 65536)
            self._move(data)
        finally:
            self._is_moving = False
        return bool(data)

    def has_caught_up(self) -> bool:
        """For another thread: whether all the lines that were printed so far are in the log."""
        with contextlib.suppress(OSError):
            if not self._is_finished and any(fcntl.ioctl(self.source, termios.FIONREAD, bytes(4))):
                return False
        return not self._is_moving  # asked last, since it is set before the pipe is emptied

    def finish(self) -> None:
        self._take(self._masker.feed(b""))
        self._emit(len(self._pending))
        self._is_finished = True

    def flush_overdue(self) -> None:
        if time.monotonic() - self._pending_since > _LONGEST_WAIT:
            self._emit(len(self._pending))

    def _move(self, data: bytes) -> None:
        self._take(self._masker.feed(data))

    def _take(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-_TAIL_BYTES:]
        if not self._pending:
            self._pending_since = time.monotonic()
        self._pending += data
        whole = max(self._pending.rfind(b"\n"), self._pending.rfind(b"\r")) + 1
        self._emit(len(self._pending) if self._pending.endswith(_PROMPTS) else whole)

    def _emit(self, length: int) -> None:
        lines, self._pending = self._pending[:length], self._pending[length:]
        if not lines:
            return
        for listener in (self._on_lines, *LISTENERS):
            listener(lines)
        self._pending_since = time.monotonic()
        with noting_loss():
            written = 0
            while self._log and written < len(lines):  # a disk that fills takes a part without an error
                written += self._log.write(lines[written:])
        with contextlib.suppress(OSError):  # the job script, which writes this on, notes its own losses
            while lines:
                # A pipe keeps a write of up to 4096 bytes in one piece.
                end = lines.rfind(b"\n", 0, 4096) + 1 or len(lines)
                lines = lines[os.write(self._destination, lines[:end]) :]


def await_logs(seconds: float) -> None:
    """Wait, beside the thread that pumps, until this agent has logged what its child has printed."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not (_STREAMS and all(stream.has_caught_up() for stream in _STREAMS)):
        time.sleep(0.01)


def is_merged() -> bool:
    """Whether output and errors go to one place, where their order must be kept."""
    return os.path.sameopenfile(1, 2)


def write_all(target: int, data: bytes) -> None:
    while data:
        data = data[os.write(target, data) :]
