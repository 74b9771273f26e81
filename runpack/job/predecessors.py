"""The runs that a new one waits for with `--after`, or continues with `--from`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle
from runpack.bundle.path_kinds import kind_of
from runpack.job.observe import Observer, scheduler_of
from runpack.paths.resolve import Layout
from runpack.recipe.sbatch import Options
from runpack.runs import events, lookup
from runpack.runs.catalog import Run
from runpack.runs.home import Home
from runpack.runs.record import LIVE_STATES, Binding, Flags
from runpack.schedulers.queue import array_of
from runpack.schedulers.scheduler import Scheduler


def awaited(flags: Flags, home: Home) -> list[Run]:
    return [_unfailed(lookup.find(reference, home.runs)) for reference in flags.after]


def jobs_to_await(runs: Sequence[Run], scheduler: Scheduler) -> tuple[str, ...]:
    """For the queue to wait for. Outside one, runpack does the waiting."""
    return tuple(job for run in runs for job in _live_jobs(run, scheduler)) if scheduler.is_batch else ()


def _unfailed(run: Run) -> Run:
    run = Observer().refresh(run)
    if run.record.state not in (*LIVE_STATES, "completed"):
        raise RunpackError(
            f"--after {run.record.id}: that run's state is {run.record.state}, so it will never succeed",
            f"Continue it first: runpack resume {run.record.id}",
        )
    return run


def _live_jobs(run: Run, scheduler: Scheduler) -> list[str]:
    if run.record.state not in LIVE_STATES:
        return []
    if not run.record.points and events.read(run.folder).turns:
        raise RunpackError(
            f"--after {run.record.id}: that point takes turns with others in its job, so Slurm cannot wait for it",
            f"Wait for all of them, with --after {run.record.whole_id}, or submit once it has ended.",
        )
    parts = Observer().refresh_sweep(run)[1] if run.record.points else [run]
    jobs = [part.record.job_id for part in parts if part.record.state in LIVE_STATES]
    if scheduler_of(run) is not scheduler or not all(jobs) or Observer().is_elsewhere(run):
        raise RunpackError(
            f"--after {run.record.id}: that run is not among your jobs in this queue", "Wait until it has ended."
        )
    return list(dict.fromkeys(array_of(job) if run.record.points else job for job in filter(None, jobs)))


def parent(flags: Flags, home: Home, points: int) -> Run | None:
    """The run that `--from` names. `points` is the size of the new sweep, or 0."""
    if not flags.from_run:
        return None
    run = Observer().refresh(lookup.find(flags.from_run, home.runs))
    name = run.record.id
    if run.record.state in LIVE_STATES and not is_awaited(run, flags, home):
        raise RunpackError(
            f"--from {name}: that run is still {run.record.state}, so a checkpoint could be half written",
            f"Add --after {name}, or stop it first: runpack cancel {name}",
        )
    if run.record.points not in (0, points):
        raise RunpackError(f"--from {name}: that is a sweep of another size", f"Name one point, such as {name}.0")
    if not run.record.points and not run.record.attempts and run.record.state not in LIVE_STATES:
        raise RunpackError(f"--from {name}: that run never started, so there is nothing to continue")
    return run


def is_awaited(run: Run, flags: Flags, home: Home) -> bool:
    """Whether a job with these flags starts only after `run`. To wait for a sweep is to wait for each point."""
    named = {lookup.find(reference, home.runs).record.id for reference in flags.after}
    return not named.isdisjoint({run.record.id, run.record.whole_id}) or depends_on(flags.resources.options(), run)


def depends_on(options: Options, run: Run) -> bool:
    """Whether sbatch's --dependency makes a job wait for the end of this run."""
    dependency = options.get("dependency") or ""
    jobs = [job for ids in re.findall(r"after(?:any|ok|notok|corr):([\d_:]+)", dependency) for job in ids.split(":")]
    is_namesake = "singleton" in dependency and (run.record.job_name or run.record.name) == options.get("job-name")
    is_named = bool({run.record.job_id, array_of(run.record.job_id or "")}.intersection(jobs))
    return "?" not in dependency and (is_named or (is_namesake and run.record.state in LIVE_STATES))


def with_results_shown(layout: Layout, bundle: Bundle, earlier: Run | None) -> Layout:
    """Without the mounts by which the live checkout's files would hide what `earlier` wrote to its own copy."""
    if not earlier:
        return layout
    had = {point for binding in earlier.record.bindings for point in binding.mount_points}

    def hides(binding: Binding) -> bool:
        point = binding.mount_points[0]
        if not kind_of(binding).is_discovered or point in had or binding.source != os.path.realpath(point):
            return False
        for root, top in ((each, top) for each in bundle.manifest.code for top in each.mount_points):
            if is_within(point, top):
                is_to_come = earlier.record.state in LIVE_STATES
                return is_to_come or os.path.lexists(f"{earlier.folder.work / root.name}{point[len(top) :]}")
        return False

    return replace(layout, shared=tuple(binding for binding in layout.shared if not hides(binding)))


def warn_of_outputs_not_inherited(layout: Layout, parent: Run, reporter: Reporter) -> None:
    theirs = {binding.name: binding.source for binding in parent.record.bindings if kind_of(binding).is_per_run}
    for binding in layout.written_in_place:
        if (source := theirs.get(binding.name, binding.source)) != binding.source:
            reporter.warn(
                f"--from copies nothing into {binding.source}, which --path names. "
                f"If the run is to continue from {source}, copy that there first."
            )
