"""The real agent with no container: a copy whose /runpack is a temporary folder."""

import base64
import compileall
import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from runpack import agent, launchers
from runpack.agent.task_group import JobSpec, LauncherTraits, TaskGroup
from runpack.agent.watcher.spec import WatchSpec

RANKS = LauncherTraits(distributed=True, tasks_are_ranks=True, replaces_visible_gpus=False)


def copy_agent(compiled_agent, root):
    shutil.copytree(compiled_agent, root / "agent", copy_function=os.link)
    for name, start in (("layout.py", '"'), ("rank.sh", " "), ("bin/scontrol", " ")):
        file, original = root / "agent" / name, compiled_agent / name
        file.unlink()
        file.write_text(original.read_text().replace(f"{start}/runpack", f"{start}{root}"))
        shutil.copymode(original, file)


class Node:
    def __init__(self, root, compiled_agent):
        self.root, self.reports, self.tasks = root, root / "reports", []
        copy_agent(compiled_agent, root)
        for folder in ("attempt/signals", "reports", "config", "logs", "work"):
            (root / folder).mkdir(parents=True)

    def write(self, name, source):
        """A Python program in the working folder, as a command."""
        (self.root / "work" / name).write_text(textwrap.dedent(source))
        return [sys.executable, name]

    def plan(self, source, *arguments, **changes):
        """Write settings.json. Each change is to a field of the group or of the job."""
        group = TaskGroup("main", 1, 1, 1, 0, RANKS, [], [*self.write("train.py", source), *arguments], {})
        group = group._replace(**{key: changes.pop(key) for key in TaskGroup._fields if key in changes})
        job = JobSpec(
            groups=[group],
            workdir=str(self.root / "work"),
            image_env={},
            cuda=None,
            layer_markers={},
            code_roots={},
            launcher_pattern=launchers.process_pattern(),
            late_configs=False,
            one_host=True,
            rehearsal_gpus=0,
            requeue_signal=None,
            requeue_before=120,
            secrets=[],
            poll_interval=0.05,
            watch=WatchSpec([], str(self.root / "home"), False, True, 0, "0000", []),
        )
        (self.root / "attempt/settings.json").write_bytes(os.fsencode(job._replace(**changes).to_json()))

    def start(self, node=0, local_task=0, own=None, env=None):
        """Start a task as the job script does. `own` is what the script hands over, and `env` what leaks in."""
        own = {"RUNPACK_NODE": node, "RUNPACK_LOCAL_TASK": local_task, "RUNPACK_JOB_ID": 7} | (own or {})
        packed = base64.b64encode("".join(f"{name}={value}\0" for name, value in own.items()).encode())
        task = subprocess.Popen(
            [sys.executable, "-I", "-S", self.root / "agent", "task", "main"],
            env={"PATH": os.defpath, "RUNPACK_TASK": packed} | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.tasks.append(task)
        return task

    def finish(self, task):
        """The task's exit code and the rest of its output."""
        output = task.communicate(timeout=120)[0]
        return task.returncode, output

    def printed(self, task):
        """The JSON that a successful program printed."""
        code, output = self.finish(task)
        assert code == 0, output
        return json.loads(output)

    def signal(self, name):
        (self.root / "attempt/signals" / name).touch()

    def report(self, name):
        return json.loads((self.reports / name).read_text())

    def log(self, rank):
        return (self.root / f"logs/main.{rank}.log").read_text()


@pytest.fixture(scope="session")
def compiled_agent(tmp_path_factory):
    """With bytecode, as in a store. Compiling it takes longer than most of these tests."""
    folder = tmp_path_factory.mktemp("compiled") / "agent"
    shutil.copytree(Path(agent.__file__).parent, folder, ignore=shutil.ignore_patterns("__pycache__", "source"))
    compileall.compile_dir(folder, quiet=1)
    return folder


@pytest.fixture
def node(tmp_path, compiled_agent):
    made = Node(tmp_path, compiled_agent)
    yield made
    made.signal("stop")
    for task in made.tasks:
        if task.poll() is None:
            task.terminate()
            made.finish(task)
