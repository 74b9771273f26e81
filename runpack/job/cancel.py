"""`runpack cancel`: stops a run, wherever it is."""

from __future__ import annotations

import contextlib
import os
import signal

from runpack.base.errors import RunpackError
from runpack.job.observe import Observer, scheduler_of
from runpack.runs import events, turns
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
    has_left = {part.record.id: _leave_line(part) for part in live}
    out_of_reach = []
    for cluster in dict.fromkeys(part.record.job_cluster for part in live):
        queued = [part for part in live if scheduler_of(part).is_batch and part.record.job_cluster == cluster]
        jobs = [part.record.job_id for part in queued if part.record.job_id]
        if run.record.points and queued:
            unnoted = observer.live_jobs_of(queued[0]) if len(jobs) < len(queued) else []  # if sbatch gave no answer
            jobs = list(dict.fromkeys(map(array_of, [*jobs, *unnoted])))
        if not jobs or not (queue := scheduler_of(queued[0]).queue):
            continue
        queue, shared = queue.at(cluster), None if run.record.points else events.read(run.folder)
        if observer.is_elsewhere(queued[0]):  # here, its id is some other job's
            out_of_reach += [] if shared and shared.turns else [f"{queue.cancel_command} {' '.join(jobs)}"]
        elif not (shared and shared.turns):
            queue.cancel(jobs)
        elif not has_left[run.record.id] and not shared.is_passed and shared.job_id:
            queue.interrupt(shared.job_id)  # other points wait for that job
    for part in live:
        events.append(part.folder, "cancelled")
    if out_of_reach:
        raise RunpackError(
            f"run {run.record.id} is marked as cancelled, but its job is another cluster's or another user's",
            f"If the job is still queued there, remove it: {'; '.join(out_of_reach)}",
        )
    return live


def _leave_line(run: Run) -> bool:
    """Whether this is a point that waited for its turn, and now never gets it."""
    name, index = events.read(run.folder).turns, run.record.point_index
    if not name or index is None:
        return False
    events.append(run.folder, "cancelled")
    return turns.withdraw(run.whole_folder, name, index)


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
