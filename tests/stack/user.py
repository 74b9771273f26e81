"""An ordinary user at a shell prompt, with a folder and an environment of their own."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.stack import account
from tests.stack.system import describe

# The first frame tells runpack's own crash from that of a program whose log it relays.
_OWN_TRACEBACK = re.compile(r"Traceback \(most recent call last\).*\n.*(/bin/runpack\b|/runpack/cli\b)")
_TEXT = {"encoding": "utf-8", "errors": "surrogateescape"}


class User:
    def __init__(self, folder, *, host, path, env=None):
        self.dir = account.make_folder(folder)
        self.home = account.make_folder(folder / "home")
        self.env = {
            "HOME": str(self.home),
            "PATH": path,
            "USER": account.NAME,
            "LANG": "C.UTF-8",
            "RUNPACK_SYSTEM": "minimal",  # the whole system takes long to pack, to copy and to convert
            "DOCKER_HOST": f"unix://{folder}/no-engine",  # never the machine's own
            "RUNPACK_HOME": str(account.make_folder(folder / "runpack-home")),
            **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{role}_EMAIL": "test@example.invalid" for role in ("AUTHOR", "COMMITTER")},
            **(env or {}),
        }
        self._host = host
        self._store = folder / "runpack-home/store"
        self._started = []

    def run(self, *argv, cwd=None, env=None, check=True, input=None, timeout=300):
        process = self._spawn(argv, cwd, env, subprocess.PIPE)
        try:
            output = process.communicate(_as_bytes(input or ""), timeout)
            timed_out = False
        except subprocess.TimeoutExpired as expired:
            _kill(process)
            output, timed_out = (expired.stdout or b"", expired.stderr or b""), True
        done = subprocess.CompletedProcess(argv, process.returncode, *(out.decode(**_TEXT) for out in output))
        if timed_out:
            raise AssertionError(f"killed after {timeout:g} s, {describe(done)}")
        if check and done.returncode:
            raise AssertionError(describe(done))
        return done

    def runpack(self, *args, **options):
        done = self.run("runpack", *args, **options)
        if _OWN_TRACEBACK.search(done.stderr):
            raise AssertionError(f"runpack crashed, {describe(done)}")
        return done

    def start(self, *argv, cwd=None, env=None):
        """Its pid is the command's, and it leads a process group. stdout and stderr are text pipes."""
        return self._spawn(argv, cwd, env, subprocess.DEVNULL, **_TEXT)

    def write(self, path, content, mode=0o644):
        file = self.dir / path
        account.make_folder(file.parent)
        file.write_bytes(_as_bytes(content))
        account.give(file).chmod(mode)
        return file

    def project(self, files, name="project"):
        """A git repository with these files committed."""
        root = account.make_folder(self.dir / name)
        for path, content in files.items():
            self.write(root / path, content)
        self.run("git", "init", "--initial-branch=main", cwd=root)
        self.run("git", "add", "--all", cwd=root)
        self.run("git", "commit", "--allow-empty", "--message=Start", cwd=root)
        return root

    def activate(self, venv):
        path = self.env["PATH"]
        if previous := self.env.get("VIRTUAL_ENV"):
            path = path.removeprefix(f"{previous}/bin:")
        self.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{path}"}

    def share_store(self, store):
        self._store.symlink_to(store)
        account.give(self._store)

    def use_own_store(self):
        self._store.unlink()

    @contextmanager
    def without(self, device):
        """Meanwhile, on this user's host, the device is one that only root can open."""
        closed = self.dir / "closed-device"
        closed.touch(mode=0o600)
        with self.mounted(device, "--bind", closed):
            yield

    @contextmanager
    def mounted(self, target, *arguments):
        self._host.call("mount", *arguments, target)
        try:
            yield
        finally:
            self._host.call("umount", target)

    def command_line(self, argv, cwd=None):
        """What to start so that this user runs `argv`. Each of the programs execs the next."""
        enter = self._host.as_user() if self._host else []
        folder = Path(self.dir, cwd or ".")
        # A test run in the background ignores SIGINT, and its children would inherit that.
        return [*enter, "/usr/bin/env", "--default-signal", f"--chdir={folder}", *map(_as_word, argv)]

    def kill_processes(self):
        for process in self._started:
            if process.returncode is None:
                _kill(process)

    def _spawn(self, argv, cwd, env, stdin, **text):
        with _users_pipe(text) as (output, stdout), _users_pipe(text) as (errors, stderr):
            process = subprocess.Popen(
                self.command_line(argv, cwd),
                env={name: _as_word(value) for name, value in (self.env | (env or {})).items()},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                **text,
            )
        process.stdout, process.stderr = output, errors
        self._started.append(process)
        return process


@contextmanager
def _users_pipe(text):
    """Only a pipe's owner can open it again as /dev/stdout. A `preexec_fn` for that would copy this large process."""
    reading, writing = os.pipe()
    os.fchown(writing, account.UID, account.GID)
    with open(writing, "wb") as end:
        yield os.fdopen(reading, "r" if text else "rb", **text), end


def _kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _as_bytes(content):
    return content if isinstance(content, bytes) else content.encode(**_TEXT)


def _as_word(value):
    return value if isinstance(value, bytes) else str(value)
