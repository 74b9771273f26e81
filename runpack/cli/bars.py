"""Progress bars. Threads that work at once share one display."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from runpack.base.report import Advance

_LOCK = threading.Lock()
_DISPLAY = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    TaskProgressColumn(),
    TimeElapsedColumn(),
    console=Console(stderr=True, soft_wrap=True),
    transient=True,
    redirect_stdout=False,
)


@contextmanager
def bar(title: str, total: int | None) -> Iterator[Advance]:
    with _LOCK:
        task = _DISPLAY.add_task(title, total=total)
        _DISPLAY.start()
    try:
        yield lambda done: _DISPLAY.advance(task, done)
    finally:
        with _LOCK:
            _DISPLAY.remove_task(task)
            if not _DISPLAY.tasks:
                _DISPLAY.stop()
