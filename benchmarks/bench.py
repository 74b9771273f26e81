"""An ordinary user on the test cluster, with a training venv, a project and a stopwatch."""

import itertools
import json
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.stack import cluster, tools, workspace
from tests.stack.user import User
from tests.stack.workstation import SYSTEM_PATH

FILES = Path(__file__).parent / "files"
NO_CACHE = ("env", "RUNPACK_SITE=no_cache.yaml")  # before a command
_REQUIREMENTS = ("torch", "deepspeed", "accelerate", "lightning", "transformers", "numpy")
# Inside the user's own shell, so that entering the cluster is not counted.
_STOPWATCH = 'start=$EPOCHREALTIME; "$@" >&2 || exit; echo "$start $EPOCHREALTIME"'


@dataclass
class Bench:
    user: Any
    cluster: cluster.Cluster
    python: Path  # runpack's own
    venv: Path
    helpers: Path  # the bin folder of the tools that runpack is compared with
    project: Path
    repeats: int
    slow_baselines: bool
    _edits: Iterator[int] = field(default_factory=itertools.count)

    def time(self, *argv: object, **options: Any) -> float:
        options = {"cwd": self.project, "timeout": 3600} | options
        start, end = self.user.run("bash", "-c", _STOPWATCH, "bash", *argv, **options).stdout.split()
        return float(end) - float(start)

    def medians(self, *works: Callable[[], float], times: int = 1) -> list[float]:
        """Each of `works` returns its seconds. They take turns, so a slow spell of the machine hits them alike."""
        rounds = [[work() for work in works] for _ in range(self.repeats * times)]
        return [statistics.median(samples) for samples in zip(*rounds, strict=True)]

    def timed(self, *argv: object, before: Callable[[], object] = lambda: None) -> Callable[[], float]:
        """A work for `medians`. The clock starts after `before`, and after earlier writes have reached the disk."""

        def work() -> float:
            before()
            self.user.run("sync")
            return self.time(*argv)

        return work

    @property
    def home(self) -> Path:
        return Path(self.user.env["RUNPACK_HOME"])

    @property
    def blobs(self) -> Path:
        return self.home / "store/blobs/sha256"

    def image(self) -> Any:
        return json.loads(self.user.runpack("inspect", "--json", self.project / "bundle.tar").stdout)["image"]

    def by_hand(self) -> list[object]:
        """The command that starts a container with the bundle's image, as someone would without runpack."""
        image, words = self.image(), []
        for layer in image["layers"]:
            words += ["-B", f"{self.blobs}/{layer['blob']['sha256']}:{layer['mount_points'][0]}:image-src=/,ro"]
        return ["singularity", "exec", *words, self.blobs / image["base"]["sha256"]]

    def edit(self) -> None:
        self.user.write(self.project / "model.py", f"WIDTH = {next(self._edits)}\n")

    def cancel_all(self) -> None:
        for listed in json.loads(self.user.runpack("ls", "--json").stdout):
            if listed["state"] == "pending":
                self.user.runpack("cancel", listed["id"])

    def empty_node_cache(self) -> None:
        self.user.run("rm", "-rf", *self.home.glob("store/runpack-unpacked-*"))

    def fill_node_cache(self) -> list[float]:
        """Gives the times of three runs of an empty program, of which the second unpacks the layers."""
        self.empty_node_cache()
        self.user.runpack("build", "--thin", "-o", "empty.tar", "--", "python", "model.py", cwd=self.project)
        return [self.timed("runpack", "run", "empty.tar", "--local")() for _ in range(3)]

    def empty_store(self) -> None:
        self.user.run("rm", "-rf", self.home, self.project / "bundle.tar")

    def size(self, path: Path) -> int:
        return int(self.user.run("du", "--bytes", "--summarize", path).stdout.split()[0])


def row(work: str, figure: str, beside: str = "", ratio: str = "") -> None:
    print(f"| {work} | {figure} | {beside} | {ratio} |", flush=True)


def faster(work: str, ours: float, other: str, theirs: float) -> None:
    row(work, f"{ours:.2f} s", f"{other}: {theirs:.2f} s", f"{theirs / ours:.1f}x faster")


def within(work: str, ours: float, other: str, theirs: float) -> None:
    row(work, f"{ours:.3g} s", f"{other}: {theirs:.3g} s", f"{ours / theirs:.2f}x")


@contextmanager
def opened(repeats: int, slow_baselines: bool) -> Iterator[Bench]:
    pins = [pin for pin in tools.train_requirements() if pin.partition("==")[0] in _REQUIREMENTS]
    shared = tools.cached_venv("bench", ["--use-pep517", *pins, "submitit"])
    helpers = tools.cached_venv("bench-helpers", ["venv-pack", "setuptools<80"]) / "bin"
    with cluster.attached_or_started() as running, workspace.temporary("bench") as folder:
        runpack = tools.install_runpack(folder / "cli")
        path = f"{runpack}:{tools.apptainer().program.parent}:{SYSTEM_PATH}"
        user = User(folder / "user", host=running.head, path=path, env=running.env)
        del user.env["RUNPACK_SYSTEM"]
        venv = _own_copy(user, shared)
        user.activate(venv)
        project = user.project({file.name: file.read_text() for file in FILES.iterdir() if file.is_file()})
        yield Bench(user, running, folder / "cli/venv/bin/python", venv, helpers, project, repeats, slow_baselines)


def _own_copy(user: Any, shared: Path) -> Path:
    """One that the user can install into."""
    venv: Path = user.dir / "venv"
    user.run("cp", "-r", "--preserve=timestamps,mode", shared, venv)
    for script in (venv / "bin").iterdir():
        if not script.is_symlink() and script.is_file() and script.read_bytes().startswith(b"#!"):
            script.write_bytes(script.read_bytes().replace(bytes(shared), bytes(venv)))
    return venv
