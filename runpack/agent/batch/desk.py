"""Has the host run a program for this container, through the named pipes of job/plan/desk.sh."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from typing import Callable, Iterator, Sequence

from ..job import AgentError
from ..output import write_all
from .signals import PASSED_ON
from .spec import DESK

Sink = Callable[[bytes], None]
_PATIENCE = 120


class Call:
    """One program on the host, from its start to its exit code."""

    def __init__(self, words: Sequence[str], *, merges_errors: bool = False) -> None:
        self.signals: set[int] = set()  # those that were passed on
        folder = _open_place()
        self._ask = os.open(f"{folder}/ask", os.O_WRONLY)
        self._reply = os.open(f"{folder}/reply", os.O_RDONLY)
        request = [str(len(words)), "merged" if merges_errors else "apart", *words]
        write_all(self._ask, b"".join(os.fsencode(word) + b"\0" for word in request))
        # The host opens its ends in this order too.
        self._in = os.open(f"{folder}/in", os.O_WRONLY)
        self._out, self._err = (os.open(f"{folder}/{name}", os.O_RDONLY) for name in ("out", "err"))

    def finish(self, out: Sink, err: Sink, source: int | None = None) -> int:
        """Pass on its output, this process's signals and what `source` holds, and return its exit code."""
        if threading.current_thread() is threading.main_thread():
            for number in PASSED_ON:
                signal.signal(number, lambda number, _frame: self._signal(number))
        threading.Thread(target=self._feed, args=(source,), daemon=True).start()
        pumps = [threading.Thread(target=_pump, args=pair) for pair in ((self._out, out), (self._err, err))]
        for pump in pumps:
            pump.start()
        reply = os.read(self._reply, 100)
        for pump in pumps:
            pump.join()
        os.close(self._reply)
        os.close(self._ask)
        return int(reply or 128 + signal.SIGKILL)

    def _signal(self, number: int) -> None:
        self.signals.add(number)
        with contextlib.suppress(OSError):
            os.write(self._ask, b"%d\n" % number)

    def _feed(self, source: int | None) -> None:
        with contextlib.suppress(OSError):
            for data in () if source is None else _chunks(source):
                write_all(self._in, data)
        os.close(self._in)


def output_of(words: Sequence[str]) -> tuple[int, bytes]:
    """The exit code and the output. Errors go to this process's own."""
    parts: list[bytes] = []
    return Call(words).finish(parts.append, lambda data: write_all(2, data)), b"".join(parts)


def close() -> None:
    """Send the host's side away. Slurm waits a second longer for a step whose task has left any process behind."""
    with contextlib.suppress(OSError):
        requests = os.open(f"{DESK}/requests", os.O_WRONLY | os.O_NONBLOCK)
        os.write(requests, b"closed\n")
        os.close(requests)


def _open_place() -> str:
    name, deadline = os.urandom(8).hex(), time.monotonic() + _PATIENCE
    with contextlib.suppress(OSError):
        requests = os.open(f"{DESK}/requests", os.O_WRONLY)
        os.write(requests, f"{name}\n".encode())
        os.close(requests)
        pause = 0.001  # the host needs a few of these, unless it is busy
        while time.monotonic() < deadline:
            if os.path.isdir(f"{DESK}/{name}"):
                return f"{DESK}/{name}"
            time.sleep(pause)
            pause = min(pause * 1.1, 0.02)
    raise AgentError("the job's script on the host does not answer")


def _chunks(source: int) -> Iterator[bytes]:
    return iter(lambda: os.read(source, 65536), b"")


def _pump(source: int, sink: Sink) -> None:
    """If the sink is closed, as by `| head`, the program on the host finds its own output closed."""
    with contextlib.suppress(OSError):
        for data in _chunks(source):
            sink(data)
    os.close(source)
