"""`runpack cancel`: stops a run, wherever it is."""

from __future__ import annotations

import contextlib
import os
import signal

from runpack.base.errors import RunpackError
from runpack.job.observe import Observer, scheduler_of
from runpack.runs import events
from runpack.runs.catalog import Run
from runpack.runs.record import LIVE_STATES
from runpack.schedulers import foreground
from runpack.schedulers.queue import array_of


def cancel(run: Run) -> list[Run]:
    """Returns the runs that were still live: the run itself, or points of a sweep."""
    observer = Observer()
    parts = observer.refresh_sweep(run)[1] if run.record.points else [observer.refresh(run)]
    live = [part for part in parts if part.record.state in LIVE_STATES]
    for part in live:
        _stop_tasks(part)
    queued = [part for part in live if scheduler_of(part).is_batch]
    jobs = [part.record.job_id for part in queued if part.record.job_id]
    if run.record.points:
        unnoted = observer.live_jobs_of(run) if len(jobs) < len(queued) else []  # if sbatch gave no answer
        jobs = list(dict.fromkeys(map(array_of, [*jobs, *unnoted])))
    is_out_of_reach = bool(jobs) and observer.is_elsewhere(queued[0])  # here, its id is some other job's
    queue = scheduler_of(queued[0]).queue if jobs else None
    if queue and not is_out_of_reach:
        queue.cancel(jobs)
    for part in live:
        events.append(part.folder, "cancelled")
    if queue and is_out_of_reach:
        raise RunpackError(
            f"run {run.record.id} is marked as cancelled, but its job is another cluster's or another user's",
            f"If the job is still queued there, remove it: {queue.cancel_command} {' '.join(jobs)}",
        )
    return live


def _stop_tasks(run: Run) -> None:
    """Ahead of Slurm's TERM, which a job under `requeue` would take for a preemption."""
    history = events.read(run.folder)
    if not history.is_started or history.outcome:
        return
    events.append(run.folder, "cancelled")
    (run.folder.signals(history.attempts[-1].number) / "stop").touch()
    if history.owner and foreground.is_alive(history.owner):
        with contextlib.suppress(ProcessLookupError):
            os.kill(history.owner.pid, signal.SIGTERM)
