"""Runs a script or one of its tasks as Slurm would: signals reach that process alone, and its output is as written."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import time
import tty
from typing import Callable, Sequence

from .. import children, layout, processes
from ..output import Stream, is_merged
from ..starting import cannot_start
from ..tracker import Bystander, is_in_own_group
from .signals import PASSED_ON

_DRAIN_GRACE = 0.5
_STOP_GRACE = 10.0

MakeStream = Callable[[int, int], Stream]  # from a pipe to the child, and the descriptor that it leads on to


class Relay:
    def __init__(self, make_stream: MakeStream, heeds_stop: bool = False) -> None:
        """`heeds_stop` is for a run with no Slurm to end it."""
        self.signals: set[int] = set()
        self.last_output = ""
        self._make_stream, self._heeds_stop = make_stream, heeds_stop

    def run(self, argv: Sequence[str], env: dict[str, str], inherited: Sequence[int] = ()) -> int:
        """Give the status, which is negative for a signal. No process is left afterwards."""
        children.adopt_orphans()
        pipes = {target: _channel(target) for target in ((1,) if is_merged() else (1, 2))}
        ends = [end for _, end in pipes.values()]
        received: list[int] = []
        wake, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker)
        signal.signal(signal.SIGCHLD, lambda _number, _frame: None)
        for number in PASSED_ON:
            signal.signal(number, lambda number, _frame: received.append(number))
        try:
            child = subprocess.Popen(argv, env=env, stdout=ends[0], stderr=ends[-1], pass_fds=inherited)
        except OSError as error:
            raise cannot_start(argv[0], env, error) from None
        for end in ends:
            os.close(end)
        streams = [self._make_stream(source, target) for target, (source, _) in pipes.items()]
        bystander = Bystander()
        status = self._watch(child.pid, streams, received, wake, bystander)
        bystander.dismiss()
        processes.kill_below(os.getpid())
        self.last_output = (streams[-1].tail or streams[0].tail).decode(errors="replace")
        return status

    def _watch(self, child: int, streams: list[Stream], received: list[int], wake: int, bystander: Bystander) -> int:
        flowing = {stream.source: stream for stream in streams}
        status, give_up = None, float("inf")
        while status is None or (flowing and time.monotonic() < give_up):
            for ready in select.select([wake, *flowing], [], [], 0.25)[0]:
                if ready == wake:
                    os.read(wake, 1024)
                elif not _pump(flowing[ready]):
                    flowing.pop(ready).finish()
                    os.close(ready)
            for stream in flowing.values():
                stream.flush_overdue()
            if self._heeds_stop and give_up == float("inf") and os.path.exists(f"{layout.SIGNALS}/stop"):
                received += {signal.SIGTERM} - self.signals
                give_up = time.monotonic() + _STOP_GRACE
            while received:
                number = received.pop(0)
                self.signals.add(number)
                has_it = number != signal.SIGCONT and is_in_own_group(child) and bystander.has_got(number)
                processes.send([child] if status is None and not has_it else [], number)
            if status is None:
                if time.monotonic() > give_up:
                    processes.kill_below(os.getpid())
                status = children.reap(child)
                if status is not None:  # the steps of a job that is being ended may still be saving
                    give_up = time.monotonic() + (_STOP_GRACE if status == -signal.SIGTERM else _DRAIN_GRACE)
        for stream in flowing.values():
            stream.finish()
        return status


def _channel(target: int) -> tuple[int, int]:
    """`srun --unbuffered` gives a task a terminal, which is what makes its libraries flush each line."""
    if not os.isatty(target):
        return os.pipe()
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    return ours, theirs


def _pump(stream: Stream) -> bool:
    try:
        return stream.pump()
    except OSError:  # a terminal has ended, or nobody reads any more
        return False
