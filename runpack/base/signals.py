"""Changes what a signal does, for the length of a block."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def handling(handler: Callable[[int, Any], Any], *numbers: signal.Signals) -> Iterator[None]:
    """A signal that is ignored, as HUP is under nohup, stays ignored. Only the main thread gets signals."""
    wanted = numbers if threading.current_thread() is threading.main_thread() else ()
    previous = {n: signal.signal(n, handler) for n in wanted if signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


@contextmanager
def postponed(*numbers: signal.Signals) -> Iterator[None]:
    """They take effect at the end of the block. Unlike a blocked signal, this is not handed down to child processes."""
    received: list[int] = []
    try:
        with handling(lambda number, _frame: received.append(number), *numbers):
            yield
    finally:
        for number in received:
            signal.raise_signal(number)


def do_nothing(_number: int, _frame: Any) -> None:
    """Unlike SIG_IGN, this is not handed down to child processes."""
