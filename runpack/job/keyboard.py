"""Lets a job that runs in the foreground read what the user types, as a debugger must."""

from __future__ import annotations

import contextlib
import os
import select
import stat
from collections.abc import Iterator

from runpack.base import process


class Keyboard:
    """Passes whole lines on through a pipe. The terminal itself stays runpack's, so Ctrl-C still stops the job."""

    def __init__(self, reader: int = process.DEVNULL, writer: int | None = None) -> None:
        self.for_job = reader
        self._writer = writer

    @property
    def is_connected(self) -> bool:
        return self._writer is not None

    def pass_on(self) -> None:
        """Never waits. In the background, what is typed is the shell's."""
        with contextlib.suppress(OSError):
            while self._writer is not None and _is_ours() and select.select([0], [], [], 0)[0]:
                if typed := os.read(0, select.PIPE_BUF):
                    os.write(self._writer, typed)
                else:  # Ctrl-D
                    self.close()

    def close(self) -> None:
        if self._writer is not None:
            os.close(self._writer)
            self._writer = None


@contextlib.contextmanager
def connected(is_watched: bool, reads_on_demand: bool) -> Iterator[Keyboard]:
    """A pipe or a file reaches only a job that leaves it alone until its program reads: it may feed a shell's loop."""
    if not (is_watched and _is_ours()):
        yield Keyboard(0) if is_watched and reads_on_demand and _is_data() else Keyboard()
        return
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    try:
        with contextlib.closing(Keyboard(reader, writer)) as keyboard:
            yield keyboard
    finally:
        os.close(reader)


def _is_ours() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def _is_data() -> bool:
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)
