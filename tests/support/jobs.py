"""A small project, built and run as a user would."""

import json
import os
import shutil
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tests.stack import wait_for

PROGRAMS = Path(__file__).parent / "programs"
PROBE = (PROGRAMS / "probe.py").read_text()
# For a GPU job on the usual cluster. With its share of the nodes, it would wait for the jobs of all other tests.
MODEST = ("--cpus-per-node", "2", "--mem", "2G")


@dataclass
class Run:
    user: object
    folder: Path
    result: object = None

    @property
    def log(self):
        file = self.folder / "logs/job.log"
        return file.read_text(errors="replace") if file.exists() else ""

    def probes(self, step="main"):
        files = (self.folder / "output").glob(f"probe-{step}-*.json")
        return sorted((json.loads(file.read_text()) for file in files), key=lambda seen: seen["rank"])

    def status(self, **options):
        return json.loads(self.user.runpack("status", self.folder, "--json", **options).stdout)

    def await_log(self, text, count=1, timeout=180):
        wait_for(lambda: self.log.count(text) >= count, timeout, f"{text!r} in {self.folder}/logs/job.log")

    def await_end(self, timeout=300):
        self.user.runpack("logs", "-f", self.folder, timeout=timeout, check=False)
        return self.status()


class Lab:
    def __init__(self, user, venv):
        self.user = user
        self.root = user.dir / "project"
        self.bundle = user.dir / "bundle.tar"
        self._runs = 0
        user.activate(venv)

    @property
    def runpack_python(self):
        script = Path(shutil.which("runpack", path=self.user.env["PATH"])).read_text()
        return script.splitlines()[0].removeprefix("#!")

    def project(self, recipe=None, **files):
        """`main="..."` becomes main.py. A name with a dot or a slash is used as it is."""
        named = {name if {".", "/"} & set(name) else f"{name}.py": text for name, text in files.items()}
        named |= {"runpack.yaml": recipe} if recipe else {}
        self.user.project({"probe.py": PROBE} | {name: textwrap.dedent(text) for name, text in named.items()})
        return self

    def build(self, *arguments, **options):
        """Thin, as the tests' store has the image and copying it is not the point."""
        options.setdefault("cwd", self.root)
        return self.user.runpack("build", "--thin", "-o", self.bundle, *arguments, **options)

    def next_folder(self):
        self._runs += 1
        return self.user.dir / f"run-{self._runs}"

    def start(self, *arguments, **options):
        """`runpack run` with these words, in a new run folder."""
        folder = self.next_folder()
        return Run(self.user, folder, self.user.runpack("run", "--run-dir", folder, *arguments, **options))

    def submit(self, *arguments, **options):
        return self.start(self.bundle, *arguments, **options)

    def run(self, *arguments, **options):
        return self.submit("--wait", *arguments, **options)

    def build_and_submit(self, *arguments, **options):
        """In one command. `--env`, `--isolated` and a command after `--` go into the bundle, for later runs too."""
        return self.start("--thin", "-o", self.bundle, *arguments, cwd=self.root, **options)

    def build_and_run(self, *arguments, **options):
        return self.build_and_submit("--wait", *arguments, **options)

    def script(self, *arguments, **options):
        return self.user.runpack("run", self.bundle, "--dry-run", *arguments, **options).stdout

    def refusal(self, *arguments, **options):
        """Runs, and checks that the run was refused with nothing left behind. Returns the message."""
        run = self.submit(*arguments, check=False, **options)
        assert run.result.returncode == 2, run.result.stderr
        assert run.result.stderr.count("error: ") == 1
        assert not run.folder.exists()
        return run.result.stderr

    def site(self, text, name="site"):
        return self.user.write(f"{name}.yaml", textwrap.dedent(text))


def processes_of(folder):
    """Live processes whose command line or mounts name this folder: a job's own, and its containers'."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            command = (process / "cmdline").read_bytes()
            if command and os.fsencode(folder) in command + (process / "mountinfo").read_bytes():
                found.append(command.replace(b"\0", b" ").decode(errors="replace"))
        except OSError:
            continue
    return found


def header(script):
    return [line.removeprefix("#SBATCH ") for line in script.splitlines() if line.startswith("#SBATCH")]
