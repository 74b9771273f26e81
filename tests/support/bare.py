"""Whole runs with no container: runpack in this process, then the real job script and agent.

Nothing is mounted and nothing is judged by the watcher. A program starts in the run's work/, and sees the host as it
is, so this is for what runpack itself decides: steps, servers, attempts, and what a run takes from another.
"""

import io
import os
import platform
import re
import subprocess
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

from runpack import cli
from runpack.agent import layout
from runpack.agent.task_group import JobSpec
from runpack.base.shell import line
from runpack.bundle.image import Image
from runpack.freeze import build
from runpack.freeze.image.source import FrozenImage
from runpack.job import agent_copy
from runpack.runtimes import table as runtimes
from runpack.runtimes.runtime import Invocation, Runtime
from runpack.schedulers import foreground
from runpack.schedulers import table as schedulers
from runpack.schedulers.local import Local

PYTHON = os.path.realpath(sys.executable)


class BareUser:
    """Has those methods of the system tests' user that a `Lab` needs."""

    def __init__(self, folder, inside):
        """`inside` is what a copy of the agent takes for /runpack."""
        self.dir, self.home, self._inside = folder, folder / "home", inside
        for name in ("home", "bin", "tmp"):
            (folder / name).mkdir(parents=True)
        (folder / "bin/python").symlink_to(PYTHON)
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{folder}/bin:{os.defpath}",
            "TMPDIR": str(folder / "tmp"),
            "LANG": "C.UTF-8",
            "RUNPACK_HOME": str(folder / "runpack-home"),
            **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{role}_EMAIL": "test@example.invalid" for role in ("AUTHOR", "COMMITTER")},
        }

    def activate(self, _venv):
        pass

    def write(self, path, content, mode=0o644):
        file = self.dir / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content)
        file.chmod(mode)
        return file

    def project(self, files, name="project"):
        for path, content in files.items():
            self.write(Path(name, path), content)
        self.run("sh", "-c", "git init --initial-branch=main && git add --all && git commit --message=Start", cwd=name)
        return self.dir / name

    def run(self, *argv, cwd="."):
        return subprocess.run(argv, cwd=self.dir / cwd, env=self.env, check=True, capture_output=True, text=True)

    def runpack(self, *words, cwd=".", env=None, check=True):
        argv, code = ["runpack", *map(str, words)], 0
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with ExitStack() as stack:
            for change in (
                mock.patch.dict(os.environ, self.env | (env or {}), clear=True),
                mock.patch.object(sys, "argv", argv),
                mock.patch.multiple(cli, gc=mock.DEFAULT, atexit=mock.DEFAULT),
                mock.patch.multiple(build, find_active=lambda: None, _freeze_image=self._image),
                mock.patch.object(agent_copy, "install"),
                mock.patch.object(runtimes, "_DEFAULT", self._runtime),
                mock.patch.object(schedulers, "SCHEDULERS", [Local()]),
                mock.patch.object(foreground, "start", self._starting(foreground.start)),
                redirect_stdout(out),
                redirect_stderr(err),
            ):
                stack.enter_context(change)
            stack.callback(os.chdir, Path.cwd())
            os.chdir(self.dir / cwd)
            try:
                cli.main()
            except SystemExit as ending:
                code = ending.code
        done = subprocess.CompletedProcess(argv, code, *(stream.buffer.getvalue().decode() for stream in (out, err)))
        assert not (check and code), done.stdout + done.stderr
        return done

    def _image(self, _recipe, surveyor, *_):
        image = Image(
            source="host",
            architecture=platform.machine(),
            base=surveyor.store.add(b"image"),
            python=PYTHON,
            python_version=platform.python_version(),
            env={"PATH": self.env["PATH"]},
            programs=tuple(name for folder in self.env["PATH"].split(":") for name in os.listdir(folder)),
        )
        return FrozenImage(image, "")

    def _runtime(self, site, name):
        return Bare(site, name, self._inside)

    def _starting(self, start):
        def with_real_paths(folder, *arguments):
            job = JobSpec.read(folder.settings)
            watch = job.watch._replace(areas=[], lacking=None)
            job = job._replace(workdir=str(folder.work / job.code_roots[job.workdir]), code_roots={}, watch=watch)
            text = re.sub(rf"\B{layout.ROOT}/", f"{self._inside}/", job.to_json())
            (self._inside / "settings.json").write_text(text)
            return start(folder, *arguments)

        return with_real_paths


class Bare(Runtime):
    """Links to the job's own folders stand where their mounts would."""

    title = "Bare"

    def __init__(self, site, name, inside):
        super().__init__(site, name)
        self._inside = inside

    def check(self):
        return []

    def works_here(self, store, *, dry_run):
        return True

    def prepare(self, bundle, *, dry_run, reporter):
        return "bare"

    def invoke(self, container):
        own = {Path(m.target).name: m.source for m in container.mounts if os.path.dirname(m.target) == layout.ROOT}
        del own["agent"]
        setup = [line(["ln", "-sfT", source.word, str(self._inside / name)]) for name, source in own.items()]
        setup.append(line(["cp", str(self._inside / "settings.json"), own["attempt"].word]))
        return Invocation([PYTHON, "-I", "-S", str(self._inside / "agent")], program=["env"], setup=setup)
