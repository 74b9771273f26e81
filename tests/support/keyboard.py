"""A user's command on a real terminal."""

import contextlib
import fcntl
import os
import pty
import select
import signal
import subprocess
import termios
import time

from tests.stack import account


class Terminal:
    def __init__(self, process, master):
        self._process, self._master = process, master
        self.screen, self._seen = "", 0

    def expect(self, text, timeout=180):
        """Wait until it shows, after what was expected before."""
        deadline = time.monotonic() + timeout
        while (found := self.screen.find(text, self._seen)) < 0:
            assert time.monotonic() < deadline and self._read(), f"no {text!r} in:\n{self.screen}"
        self._seen = found + len(text)

    def type(self, text):
        os.write(self._master, text.encode())

    def wait(self, timeout=120):
        deadline = time.monotonic() + timeout
        while self._process.poll() is None:
            assert time.monotonic() < deadline, self.screen
            self._read()
        return self._process.returncode

    def _read(self):
        try:
            if select.select([self._master], [], [], 0.2)[0]:
                self.screen += os.read(self._master, 65536).decode(errors="replace")
        except OSError:
            return False
        return True


@contextlib.contextmanager
def on_terminal(user, *argv, cwd=None):
    master, slave = pty.openpty()
    os.fchown(slave, account.UID, account.GID)
    process = subprocess.Popen(
        user.command_line(argv, cwd),
        env=user.env | {"TERM": "dumb"},
        stdin=slave,
        stdout=slave,
        stderr=slave,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(slave)
    try:
        yield Terminal(process, master)
    finally:
        os.close(master)  # a hang-up, on which runpack stops its job
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(20)
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
