"""Runs a program under the real watcher with no container. The agent's side runs in this process."""

import json
import os
import subprocess
import sys
import textwrap
from types import SimpleNamespace
from unittest import mock

from runpack.agent import layout
from runpack.agent.task_group import TaskId
from runpack.agent.watcher import watch
from runpack.agent.watcher.answerer import Answerer
from runpack.agent.watcher.notes import Note, Stamp, Use
from runpack.agent.watcher.spec import Area, Holder, WatchSpec

# As Rust's tempfile does it, and so safetensors: the rename does not go through glibc.
RAW_SAVE = """
import ctypes, os
def save(name, content):
    temporary = f".tmp{os.urandom(3).hex()}"
    file = os.open(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    os.write(file, content)
    renameat = {"x86_64": 264, "aarch64": 38}[os.uname().machine]
    ctypes.CDLL(None).syscall(renameat, -100, temporary.encode(), -100, name.encode())
    os.close(file)
"""


class Watched:
    """`host`, `code` and `own` are folders of those holders, and all else is the image. Programs start in `host`."""

    def __init__(self, root):
        self.root, self.host, self.code, self.own = root, root / "host", root / "code", root / "own"
        self.areas = [Area(str(root / kind.value), kind) for kind in Holder]
        for name in ("reports", *(kind.value for kind in Holder)):
            (root / name).mkdir()
        self.report = root / "reports/main.node0.0.files"
        self.library = watch.LIBRARY
        self.questions = []
        self.answer = lambda question: None
        self.nodes = 1

    def write(self, path, content="", mode=0o644):
        file = self.host / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content)
        file.chmod(mode)
        return file

    def python(self, source, **options):
        return self.run(sys.executable, "-I", "-S", "-B", "-c", textwrap.dedent(source), **options)

    def run(self, *argv, env=None, check=True):
        """Gives what the program printed, on both streams."""
        done = self.supervise(argv, lambda variables: self.call(argv, variables), env)
        assert not (check and done.returncode), done.stdout
        return done.stdout

    def call(self, argv, variables):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
        return subprocess.run(argv, env=variables, cwd=self.host, text=True, timeout=600, **streams)

    def supervise(self, argv, start, env=None):
        """Gives what `start` does, which is called with the program's variables."""
        spec = WatchSpec(self.areas, str(self.host), True, True, 0, "0000", [])
        job = SimpleNamespace(watch=spec, launcher_pattern="")
        group = SimpleNamespace(name="main", nodes=self.nodes, tasks_per_node=1)
        results = []

        def run_and_finish(variables):
            try:
                results.append(start(variables))
            finally:
                watching.finish()
            return 0

        with (
            mock.patch.multiple(layout, REPORTS=str(self.report.parent), NOTES=str(self.root / "temporary")),
            mock.patch.multiple(watch, LIBRARY=str(self.library), ANSWERERS=(self._answerer,)),
        ):
            watching = watch.Watch(job, group, TaskId(0, 0), {"PATH": "/usr/local/bin:/usr/bin:/bin"} | (env or {}))
            watching.run(list(map(str, argv)), run_and_finish)
        return results[0]

    def _answerer(self, *arguments):
        answerer = Answerer(*arguments)
        answerer.answer = lambda question: self.questions.append(question) or self.answer(question)
        return answerer

    @property
    def notes(self):
        rows = json.loads(self.report.read_text())[0]
        return [Note(path, real, Use(uses), stamp and Stamp(*stamp), *rest) for path, real, uses, stamp, *rest in rows]

    @property
    def unwatched(self):
        return json.loads(self.report.read_text())[1]

    def note(self, name):
        (found,) = [note for note in self.notes if note.real == str(self.host / name)]
        return found

    def uses(self, without=Use.SEEN):
        """What was done with each path below `host`, by its real name there."""
        found = {}
        for note in self.notes:
            if note.real.startswith(f"{self.host}/") and note.uses & ~without:
                name = os.path.relpath(note.real, self.host)
                found[name] = found.get(name, Use(0)) | note.uses & ~without
        return found

    def asked(self, topic):
        return [os.path.relpath(question.path, self.host) for question in self.questions if question.topic == topic]
