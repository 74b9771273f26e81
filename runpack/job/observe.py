"""Works out the state of runs from their events, and from the queue where the events are silent."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runpack.base.errors import RunpackError
from runpack.bundle.store import Store
from runpack.job.sites import find_home
from runpack.runs import causes, events, logs, reports
from runpack.runs.catalog import Run
from runpack.runs.events import History
from runpack.runs.record import LIVE_STATES, Attempt, Failure, Record, State
from runpack.schedulers import foreground
from runpack.schedulers.queue import Queue, QueuedJob, Standing, array_of

if TYPE_CHECKING:
    from runpack.schedulers.scheduler import Scheduler

_OUTCOMES: dict[str, Standing] = {
    "completed": ("completed", None),
    "failed": ("failed", None),
    "cancelled": ("cancelled", None),
    "timeout": ("timeout", "timeout"),
    "preempted": ("cancelled", "preempted"),
    **{cause: ("failed", cause) for cause in ("stalled", "node_lost", "disk_full", "not_saved", "purged", "conflict")},
    "missed": ("failed", "missed"),
    "no_results": ("failed", "no_results"),
}
_SUBMITTING_SECONDS = 120
_EXIT_CODES = {"completed": 0, "timeout": 124, "cancelled": 143, "failed": 1}


class QueueSnapshot:
    """One queue's answers. Each is asked for at most once, and only if some run needs it."""

    def __init__(self, queue: Queue | None, ask: bool) -> None:
        self._queue, self._ask = queue, ask

    @functools.cached_property
    def is_installed(self) -> bool:
        return self._queue is not None and self._queue.is_installed()

    @functools.cached_property
    def jobs(self) -> dict[str, QueuedJob] | None:
        return self._queue.states() if self._queue and self._ask and self.is_installed else None

    @functools.cached_property
    def arrays(self) -> dict[str, QueuedJob]:
        """A task of each array: a live one, if it has any."""
        tasks = sorted((self.jobs or {}).values(), key=lambda job: job.state in (*LIVE_STATES, "unknown"))
        return {array_of(job.id): job for job in tasks if "_" in job.id}

    @functools.cached_property
    def past_states(self) -> dict[str, Standing] | None:
        return self._queue.past_states() if self._queue else {}

    @functools.cached_property
    def cluster(self) -> str | None:
        return self._queue.cluster_name() if self._queue else None

    @property
    def was_found_down(self) -> bool:
        return vars(self).get("jobs", {}) is None and self.is_installed


class Observer:
    """Brings runs up to date, with one look at each queue."""

    def __init__(self, ask_queue: bool = True) -> None:
        self._ask_queue = ask_queue
        self._snapshots: dict[tuple[Queue | None, str | None], QueueSnapshot] = {}
        self._real: Callable[[str], str] = functools.cache(os.path.realpath)

    @property
    def found_slurm_down(self) -> bool:
        return any(snapshot.was_found_down for snapshot in self._snapshots.values())

    def is_elsewhere(self, run: Run) -> bool:
        """Whether its job is another user's, or on another cluster that shares the file system."""
        if not (there := run.record.submitter) or self._is_in(self.job_of(run, run.record.job_id), run):
            return False
        queue = self._queue(run)
        if there.uid != os.getuid() or not queue.is_installed:
            return True
        if run.record.job_cluster and queue.jobs is not None:
            return False
        return bool(there.cluster and queue.cluster and there.cluster != queue.cluster)

    def refresh(self, run: Run) -> Run:
        if _is_settled(run):
            found = _with_store(run) if run.record.results_error else run
            return run if found is run else retake_results(run, Store(Path(found.record.store)))
        if run.record.points:
            return self.refresh_sweep(run)[0]
        history, saved = events.read(run.folder), run
        run = Run(run.folder, run.record.model_copy(update={"job_cluster": history.cluster, "job_id": history.job_id}))
        if scheduler_of(run).is_batch and not history.job_id and not run.record.point:
            # runpack was killed between sbatch and noting its answer.
            history.job_id = next(iter(self.live_jobs_of(run)), None)
        state, cause = self._judge(run, history)
        if state not in LIVE_STATES and events.size(run.folder) != history.size:  # it ended as we looked
            return self.refresh(saved)
        has_lost_writes = history.is_started and reports.has_lost_writes(run.folder, history.attempts[-1].number)
        if has_lost_writes and (state in ("completed", "unknown") or (state, cause) == _OUTCOMES["failed"]):
            state, cause = _OUTCOMES["disk_full"]
        found = _with_store(run)
        return _saved(saved, _facts(found, history, state, cause) | {"store": found.record.store})

    def refresh_sweep(self, sweep: Run) -> tuple[Run, list[Run]]:
        points = [self.refresh(point) for point in sweep.points()]
        states = {point.record.state for point in points}
        order: Sequence[State] = ("running", "pending", "failed", "timeout", "cancelled", "unknown", "completed")
        state = next(state for state in order if state in states)
        if state == "pending" and len(states) > 1:
            state = "running"
        code = next((p.record.exit_code for p in points if p.record.state == state), None)
        first = next((point.record for point in points if point.record.state in LIVE_STATES), points[0].record)
        job = {"job_id": array_of(first.job_id or "") or None, "job_cluster": first.job_cluster}
        return _saved(sweep, {"state": state, "exit_code": code, **job}), points

    def _queue(self, run: Run) -> QueueSnapshot:
        queue, cluster = key = scheduler_of(run).queue, run.record.job_cluster
        if key not in self._snapshots:
            self._snapshots[key] = QueueSnapshot(queue and queue.at(cluster), self._ask_queue)
        return self._snapshots[key]

    def job_of(self, run: Run, job_id: str | None) -> QueuedJob | None:
        queue = self._queue(run)
        return (queue.jobs or {}).get(job_id or "") or queue.arrays.get(job_id or "")

    def waiting_reason(self, run: Run) -> str | None:
        """Why a run that is pending has not started, in the queue's own words."""
        is_queued = run.record.state == "pending" and scheduler_of(run).is_batch
        job = self.job_of(run, run.record.job_id) if is_queued else None
        return job.waits_for if job and self._is_in(job, run) else None

    def _is_in(self, job: QueuedJob | None, run: Run) -> bool:
        return job is not None and self._real(job.folder) == self._real(str(run.whole_folder.path))

    def live_jobs_of(self, run: Run) -> list[str]:
        """By their folder, for a run that does not know its jobs' ids."""
        jobs = self._queue(run).jobs or {}
        return [job.id for job in jobs.values() if job.state in LIVE_STATES and self._is_in(job, run)]

    def _judge(self, run: Run, history: History) -> Standing:
        # By `runpack cancel`, which requeues a job that other points wait for.
        stopped = history.is_cancelled and history.outcome in (
            "failed",
            "preempted",
            *["requeued"] * bool(history.turns),
        )
        ended = _OUTCOMES.get("cancelled" if stopped else history.outcome or "")
        if history.is_passed:
            return ended or self._once_passed(run, history)
        # Slurm may requeue a job that it has preempted, or whose node it has lost.
        if ended and (history.outcome not in ("preempted", "node_lost") or history.owner):
            return ended
        so_far: Standing = ("running" if history.is_started and not history.outcome else "pending", None)
        # What cannot be seen from here is given a while to answer a cancel. Otherwise nothing would ever end it.
        unseen = _OUTCOMES["cancelled"] if history.is_cancelled and not _is_recent(run) else so_far
        if history.owner:
            alive = foreground.is_alive(history.owner)
            if history.is_started or not history.is_cancelled:
                if alive:
                    return so_far
                if alive is None and not self._has_lost_allocation(run, history):
                    return unseen
        elif scheduler_of(run).is_batch:
            if self._queue(run).jobs is None and self._queue(run).is_installed:
                if history.cluster and self._ask_queue and self.is_elsewhere(run):
                    return unseen
                return so_far  # a controller that is down for a moment says nothing about its jobs
            if not self._is_in(self.job_of(run, history.job_id), run) and self.is_elsewhere(run):
                return unseen
            if standing := self._by_queue(run, history, so_far):
                return standing
        if not (history.owner or history.job_id) and _is_being_submitted(run, history):
            return so_far
        return ended or _from_traces(run, history)

    def _once_passed(self, run: Run, history: History) -> Standing:
        """Of a point that has not said how it ended, though its job has gone on to another."""
        if history.is_started and not history.outcome and _is_recent(run):
            job = self.job_of(run, history.job_id)
            if self._queue(run).jobs is None or (job and job.is_ending):
                return "running", None
        if history.outcome == "requeued":
            return _OUTCOMES["preempted"]
        traced = _from_traces(run, history)
        return _OUTCOMES["node_lost"] if traced[0] == "unknown" else traced

    def _has_lost_allocation(self, run: Run, history: History) -> bool:
        if not history.job_id or (jobs := self._queue(run).jobs) is None or self.is_elsewhere(run):
            return False
        return not any(job.number == history.job_id and job.state in LIVE_STATES for job in jobs.values())

    def _by_queue(self, run: Run, history: History, so_far: Standing) -> Standing | None:
        """Never `completed`: only the job's own last event shows that it did all of its work."""
        queue, job = self._queue(run), self.job_of(run, history.job_id)
        if not history.job_id and run.record.point and self.live_jobs_of(run):
            return so_far
        if history.turns and history.job_id and not history.is_started:
            if job and job.state in (*LIVE_STATES, "unknown"):
                return so_far
            cause = "dependency" if job and job.cause == "dependency" else "not_started"
            return "cancelled", None if history.is_cancelled else cause
        if history.turns and history.is_cancelled and job and job.state == "pending":  # it will not start again
            return _OUTCOMES["cancelled"]
        if not job:
            return self._by_accounts(run, history) if history.job_id and queue.jobs is not None else None
        if job.state == "unknown" or (job.is_ending and history.outcome == "requeued"):
            return so_far
        if job.state == "completed":
            return so_far if _is_recent(run) else None  # its last event may not have reached this node yet
        return _OUTCOMES["cancelled"] if job.cause == "dependency" and history.is_cancelled else (job.state, job.cause)

    def _by_accounts(self, run: Run, history: History) -> Standing | None:
        """Of a job that the queue has forgotten."""
        if (states := self._queue(run).past_states) is None:
            is_open = history.outcome not in _OUTCOMES and _from_traces(run, history)[0] == "unknown"
            return ("unknown", None) if is_open else None  # with no cause, it is asked for again at the next look
        job_id = history.job_id or ""
        past = states.get(job_id) or (None if history.is_started else states.get(array_of(job_id)))
        return None if past == _OUTCOMES["completed"] else past


def scheduler_of(run: Run) -> Scheduler:
    from runpack.schedulers import table as schedulers  # slow to load, and a run that has ended does without

    return schedulers.named(run.record.executor)


def retake_results(run: Run, store: Store) -> Run:
    """For a run whose bundle was out of reach when it was first seen to have ended."""
    facts = {"store": str(store.root)}
    found = Run(run.folder, run.record.model_copy(update=facts))
    return _saved(run, facts | _results(found, run.record.attempts))


def _with_store(run: Run) -> Run:
    """The same run, unless its store was moved and the user's own has its bundle."""
    if not Store(Path(run.record.store)).manifest_path(run.record.bundle).exists():
        with contextlib.suppress(RunpackError):
            if (store := find_home().store).manifest_path(run.record.bundle).exists():
                return Run(run.folder, run.record.model_copy(update={"store": str(store.root)}))
    return run


def _results(run: Run, attempts: Sequence[Attempt]) -> dict[str, Any]:
    # These are needed once in a run's life, and slow to load.
    from runpack.job import results
    from runpack.paths import placeholders

    placeholders.release(run.folder.path)
    facts = results.collect(run, attempts[-1].number if attempts else 0)
    if len(attempts) > 1 or (attempts and run.record.parent):
        from runpack.job import work_changes

        with contextlib.suppress(RunpackError, OSError):  # results_error tells of it
            facts["code_changes"] = work_changes.of_bundle(run.record.bundle, run.record.store).edits_that_ran(run)
    return facts


def _is_settled(run: Run) -> bool:
    record = run.record
    final = record.state not in (*LIVE_STATES, "unknown") or record.cause == "vanished"
    return final and not record.points and record.events_seen >= events.size(run.folder)


def _is_being_submitted(run: Run, history: History) -> bool:
    never_will_be = history.creator and not history.has_left_home and foreground.is_alive(history.creator) is False
    return _is_recent(run) and not history.is_cancelled and not never_will_be


def _is_recent(run: Run) -> bool:
    last_write = run.folder.events.stat().st_mtime if events.size(run.folder) else run.record.created
    return time.time() - last_write < _SUBMITTING_SECONDS


def _from_traces(run: Run, history: History) -> Standing:
    if history.is_cancelled:
        return _OUTCOMES["cancelled"]
    if history.termination in _OUTCOMES:
        return _OUTCOMES[history.termination]
    scheduler = scheduler_of(run)
    queue, is_first = scheduler.queue, len(history.attempts) == 1  # or the words may be an earlier attempt's
    if queue and history.is_started and is_first and (outcome := queue.outcome_in(logs.ending(run.folder.log))):
        return _OUTCOMES[outcome]
    if history.step and reports.failure(run.folder, history.attempts[-1].number, history.step):
        return _OUTCOMES["failed"]
    return "unknown", "vanished" if not scheduler.is_batch or (queue and queue.is_installed()) else None


def _facts(run: Run, history: History, state: State, cause: str | None) -> dict[str, Any]:
    attempt = history.attempts[-1].number if history.attempts else 0
    has_failed = state in ("failed", "timeout")  # a rank may have crashed while it saved
    failure = reports.failure(run.folder, attempt, history.step) if has_failed and history.step else None
    if failure and not cause:
        cause = causes.diagnose(failure, run.record)[0]
    if state == "failed" and not cause and re.search(r"oom[-_]kill|Out Of Memory", logs.ending(run.folder.log)):
        cause = "out_of_memory"
    code = history.exit_code or (failure and failure.code) if state == "failed" else None
    facts: dict[str, Any] = {
        "state": state,
        "exit_code": code or _EXIT_CODES.get(state),
        "cause": cause,
        "failure": failure,
        "job_id": history.job_id,
        "job_cluster": history.cluster,
        "attempts": tuple(history.attempts),
        "events_seen": history.size,
    }
    if state in LIVE_STATES:
        return facts
    facts |= _findings(run, failure) if history.attempts else {}
    if failure and not cause and causes.blames_a_miss(failure, facts.get("missed", ())):
        facts["cause"] = "missed"
    return facts | _results(run, history.attempts)


def _findings(run: Run, failure: Failure | None) -> dict[str, Any]:
    from runpack.job import findings  # as slow to load as the results

    with contextlib.suppress(RunpackError, OSError):  # results_error tells of it
        return findings.collect(run, failure)
    return {}


def _saved(run: Run, facts: dict[str, Any]) -> Run:
    record: Record = run.record.model_copy(update=facts)
    updated = Run(run.folder, record)
    if record != run.record:
        with contextlib.suppress(OSError):  # a colleague's run can be looked at too
            updated.save()
    return updated
