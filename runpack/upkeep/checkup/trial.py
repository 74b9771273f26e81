"""The real run inside the job: program.py, frozen with the active environment and planned as `run` would."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from runpack.base import process
from runpack.base.disk import delete
from runpack.base.errors import RunpackError
from runpack.base.git import enclosing_repository
from runpack.base.model import Model
from runpack.base.report import Advance, Reporter
from runpack.freeze.build import freeze
from runpack.freeze.image import environment
from runpack.freeze.options import BuildOptions
from runpack.job import run_files, start, visibility
from runpack.job.lessons import Lessons
from runpack.job.observe import Observer
from runpack.job.prepare import Prepared, prepare
from runpack.recipe.draft import Draft
from runpack.recipe.site import Site
from runpack.runs import catalog, events, logs, reports
from runpack.runs.catalog import Run
from runpack.runs.home import Home
from runpack.runs.record import Flags
from runpack.schedulers import table as schedulers

_RECIPE = """\
name: doctor
image: {system: minimal}
launcher: srun
command: [python, program.py]
"""


class Rank(Model):
    """What program.py writes."""

    rank: int
    host: str
    backend: str | None = None
    world_size: int | None = None
    sums: tuple[float, ...] = ()  # the least and the greatest element
    bytes: int = 0
    seconds: float = 0


@dataclass
class Trial:
    prepared: Prepared | None = None
    error: RunpackError | None = None  # why there is none
    environment: Path | None = None  # None if none is active, so that an empty one stands in
    warnings: list[str] = field(default_factory=list)
    # Once the job has ended, if it started the run:
    run: Run | None = None
    ranks: list[Rank] = field(default_factory=list)
    log: str = ""

    def read_results(self) -> None:
        if self.prepared and events.read(folder := self.prepared.run.folder).is_started:
            self.run = Observer().refresh(catalog.load(folder))
            self.ranks = list(reports.read(folder.output, "rank-*.json", Rank))
            self.log = logs.ending(folder.log)


def write_project(folder: Path) -> Draft:
    folder.mkdir()
    (folder / "program.py").write_bytes(resources.files(__package__).joinpath("program.py").read_bytes())
    (folder / "runpack.yaml").write_text(_RECIPE)
    return BuildOptions(folder).draft("run", Reporter())


def forget_project(draft: Draft) -> None:
    if not enclosing_repository(draft.workdir.resolve()):  # or they would be another project's lessons
        with suppress(OSError):
            delete(Lessons.of(draft.workdir).path)


def make(draft: Draft, site: Site, flags: Flags, store: Path, runs: Path, token: str, reporter: Reporter) -> Trial:
    """Freeze and plan it, and write its folder. `store` and `runs` are temporary folders inside the real ones."""
    trial = Trial()
    quiet = _Quiet(reporter, trial.warnings)
    home = Home(_site_for_a_trial(site, flags, store, runs, token))
    try:
        with _some_environment(draft.folder.with_name("venv")) as trial.environment:
            reporter.note(f"Freezing a small program with {trial.environment or 'an empty environment'}.")
            # Nobody else can read this bundle, and it is deleted.
            bundle = freeze(draft, BuildOptions(allow_secrets=True), home, quiet)
        torch = bundle.manifest.image.torch
        flags = flags.model_copy(update={"launcher": "torchrun" if torch and torch.has_torchrun else None})
        start.admit(bundle, quiet)
        prepared = prepare(bundle, home, flags, reporter=quiet)
        prepared.run.folder.private.mkdir(parents=True)
        run_files.write(prepared)
        trial.prepared = prepared
    except RunpackError as error:
        trial.error = error
    except OSError as error:
        trial.error = RunpackError(str(error), "Make room, or set RUNPACK_HOME to a larger file system.")
    return trial


def _site_for_a_trial(site: Site, flags: Flags, store: Path, runs: Path, token: str) -> Site:
    """Its set-up lines are silent, since the log may be quoted, and its copies on the nodes have their own folder."""
    in_question = dict.fromkeys([*visibility.names_to_see(store), *visibility.names_to_see(runs)], True)
    return site.model_copy(
        update={
            "store": str(store / "store"),
            "runs": str(runs / "runs"),
            "setup": site.setup and ("{", *site.setup, "set +x", "} >/dev/null 2>&1"),
            "stage_image": site.stage_image and f"{site.stage_image}/runpack-doctor-{token}",
            "paths": {},
            "nodes_see": {site.clusters(flags.resources) or schedulers.cluster_name() or "": in_question},
        }
    )


@contextmanager
def _some_environment(spare: Path) -> Iterator[Path | None]:
    """A newcomer may have made none yet."""
    try:
        active = environment.find_active().prefix
    except RunpackError:
        if os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX"):
            raise
        active = None
    shell = dict(os.environ)
    if not active:
        process.run([sys.executable, "-m", "venv", "--without-pip", spare])
        environment.enter(spare, shell)
    with environment.with_variables(shell):
        yield active


class _Quiet(Reporter):
    """Shows slow work, and keeps the warnings for the report."""

    def __init__(self, outer: Reporter, warnings: list[str]) -> None:
        self._outer, self._warnings = outer, warnings

    def warn(self, message: str) -> None:
        self._warnings.append(message)

    @contextmanager
    def task(self, title: str, total_bytes: int | None = None) -> Iterator[Advance]:
        with self._outer.task(title, total_bytes) as advance:
            yield advance
