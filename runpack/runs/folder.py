"""The paths of a run that runpack itself reads or writes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @cached_property
    def record(self) -> Path:
        return self.path / "run.json"

    @cached_property
    def labels(self) -> Path:
        """What `runpack tag` has changed, in a sweep's folder also for its points."""
        return self.path / "labels.jsonl"

    @cached_property
    def script(self) -> Path:
        return self.path / "job.sh"

    @cached_property
    def log(self) -> Path:
        return self.path / "logs/job.log"

    @cached_property
    def rank_logs(self) -> Path:
        return self.path / "logs/ranks"

    @cached_property
    def output(self) -> Path:
        return self.path / "output"

    @cached_property
    def work(self) -> Path:
        return self.path / "work"

    @cached_property
    def config(self) -> Path:
        return self.path / "config"

    @cached_property
    def launch_script(self) -> Path:
        return self.config / "slurm_script"

    @cached_property
    def job_ids(self) -> Path:
        """Of the first job that ran a launch script, and of its array."""
        return self.private / "job-ids"

    @cached_property
    def curves(self) -> Path:
        """As they were when the run was seen to have ended."""
        return self.path / "curves.json"

    @cached_property
    def files(self) -> Path:
        """What the watcher saw, once the run has ended."""
        return self.path / "files.json"

    @cached_property
    def origins(self) -> Path:
        """Of a reproduction: where the files in its stand-ins came from."""
        return self.private / "origins.json"

    @cached_property
    def private(self) -> Path:
        return self.path / ".runpack"

    @cached_property
    def settings(self) -> Path:
        return self.private / "settings.json"

    @cached_property
    def events(self) -> Path:
        return self.private / "events"

    @cached_property
    def finished_steps(self) -> Path:
        return self.private / "finished"

    @cached_property
    def code(self) -> Path:
        """What a job fills work/ from. A sweep has one for all of its points."""
        return self.private / "code"

    @cached_property
    def unfrozen(self) -> Path:
        """Copies of the code that it loaded from outside the bundle, each below this at its own path."""
        return self.private / "unfrozen"

    @cached_property
    def has_canary(self) -> Path:
        """There while the job counts on a file in work/ whose loss tells of a purge."""
        return self.private / "has-canary"

    @cached_property
    def lent(self) -> Path:
        """A tar of the links in work/ that stand for files of the live checkout."""
        return self.private / "lent.tar"

    @cached_property
    def frozen_at_end(self) -> Path:
        """The size and time of each frozen file as the last attempt left it, unless that one was killed."""
        return self.private / "frozen-at-end"

    def frozen_around_pause(self, attempt: int) -> tuple[Path, Path]:
        """The same as the attempt before this one left them, and as this one found them."""
        folder = self.private / f"attempt-{attempt}"
        return folder / "frozen-before", folder / "frozen-at-start"

    def attach_script(self, attempt: int) -> Path:
        return self.private / f"attach-{attempt}.sh"

    def step_log(self, step: str) -> Path:
        return self.path / f"logs/step-{step}.log"

    def reports(self, attempt: int) -> Path:
        """Written from inside the container, so its content is as trustworthy as the bundle."""
        return self.private / f"attempt-{attempt}/reports"

    def signals(self, attempt: int) -> Path:
        return self.private / f"attempt-{attempt}/signals"

    def point(self, index: int) -> RunFolder:
        """A sweep's points are full runs, in folders below it."""
        return RunFolder(self.path / f"points/{index}")
