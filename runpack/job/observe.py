"""Works out the state of runs from their events, and from Slurm where the events are silent."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from runpack.base.errors import RunpackError
from runpack.bundle.store import Store
from runpack.job.sites import find_home
from runpack.runs import causes, events, logs, reports
from runpack.runs.catalog import Run
from runpack.runs.events import History
from runpack.runs.record import LIVE_STATES, Attempt, Record, State
from runpack.schedulers import local, slurm

Standing = tuple[State, str | None]  # with its cause

_OUTCOMES: dict[str, Standing] = {
    "completed": ("completed", None),
    "failed": ("failed", None),
    "cancelled": ("cancelled", None),
    "timeout": ("timeout", "timeout"),
    "preempted": ("cancelled", "preempted"),
    **{cause: ("failed", cause) for cause in ("stalled", "node_lost", "disk_full", "not_saved", "purged", "conflict")},
}
# COMPLETED is not here: only the job's own last event shows that it did all of its work.
_SLURM_STATES: dict[str, Standing] = {
    **dict.fromkeys(["PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED"], ("pending", None)),
    **dict.fromkeys(["RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING"], ("running", None)),
    **dict.fromkeys(["FAILED", "BOOT_FAIL"], _OUTCOMES["failed"]),
    **dict.fromkeys(["TIMEOUT", "DEADLINE"], _OUTCOMES["timeout"]),
    "CANCELLED": _OUTCOMES["cancelled"],
    "PREEMPTED": _OUTCOMES["preempted"],
    "NODE_FAIL": _OUTCOMES["node_lost"],
    "OUT_OF_MEMORY": ("failed", "out_of_memory"),
}
_LAST_WORDS = {
    "DUE TO TIME LIMIT": "timeout",
    "DUE TO PREEMPTION": "preempted",
    "DUE TO NODE FAILURE": "node_lost",
    r"\*\*\* JOB \S+ ON \S+ CANCELLED AT \S+ \*\*\*": "cancelled",
}
_SUBMITTING_SECONDS = 120
_EXIT_CODES = {"completed": 0, "timeout": 124, "cancelled": 143, "failed": 1}


class Observer:
    """One look at the world. Slurm is asked at most once, and only if some run needs it."""

    def __init__(self, ask_slurm: bool = True) -> None:
        self._ask_slurm = ask_slurm
        self._real: Callable[[str], str] = functools.cache(os.path.realpath)

    @functools.cached_property
    def queue(self) -> dict[str, slurm.Job] | None:
        return slurm.jobs() if self._ask_slurm and slurm.is_installed() else None

    @property
    def found_slurm_down(self) -> bool:
        return vars(self).get("queue", {}) is None and slurm.is_installed()

    @functools.cached_property
    def _accounts(self) -> dict[str, str]:
        return slurm.accounted_states()

    @functools.cached_property
    def _cluster(self) -> str | None:
        return slurm.cluster_name()

    def is_elsewhere(self, run: Run) -> bool:
        """Whether its job is another user's, or on another cluster that shares the file system."""
        if not (there := run.record.submitter) or self._is_in(self._job_of(run.record.job_id), run):
            return False
        if there.uid != os.getuid() or not slurm.is_installed():
            return True
        return bool(there.cluster and self._cluster and there.cluster != self._cluster)

    def refresh(self, run: Run) -> Run:
        if _is_settled(run):
            found = _with_store(run) if run.record.results_error else run
            return run if found is run else retake_results(run, Store(Path(found.record.store)))
        if run.record.points:
            return self.refresh_sweep(run)[0]
        history = events.read(run.folder)
        if run.record.executor == "slurm" and not history.job_id and not run.record.point:
            # runpack was killed between sbatch and noting its answer.
            history.job_id = next(iter(self.live_jobs_of(run)), None)
        state, cause = self._judge(run, history)
        if state not in LIVE_STATES and events.size(run.folder) != history.size:  # it ended as we looked
            return self.refresh(run)
        has_lost_writes = history.is_started and reports.has_lost_writes(run.folder, history.attempts[-1].number)
        if has_lost_writes and (state in ("completed", "unknown") or (state, cause) == _OUTCOMES["failed"]):
            state, cause = _OUTCOMES["disk_full"]
        found = _with_store(run)
        return _saved(run, _facts(found, history, state, cause) | {"store": found.record.store})

    def refresh_sweep(self, sweep: Run) -> tuple[Run, list[Run]]:
        points = [self.refresh(point) for point in sweep.points()]
        states = {point.record.state for point in points}
        order: Sequence[State] = ("running", "pending", "failed", "timeout", "cancelled", "unknown", "completed")
        state = next(state for state in order if state in states)
        if state == "pending" and len(states) > 1:
            state = "running"
        code = next((p.record.exit_code for p in points if p.record.state == state), None)
        job_id = slurm.array_of(points[0].record.job_id or "") or None
        return _saved(sweep, {"state": state, "exit_code": code, "job_id": job_id}), points

    def _job_of(self, job_id: str | None) -> slurm.Job | None:
        return (self.queue or {}).get(job_id or "")

    def _is_in(self, job: slurm.Job | None, run: Run) -> bool:
        return job is not None and self._real(job.folder) == self._real(str(run.whole_folder.path))

    def live_jobs_of(self, run: Run) -> list[str]:
        """By their folder, for a run that does not know its jobs' ids."""
        return [job.id for job in (self.queue or {}).values() if _is_live(job) and self._is_in(job, run)]

    def _judge(self, run: Run, history: History) -> Standing:
        stopped = history.is_cancelled and history.outcome in ("failed", "preempted")  # by `runpack cancel`
        ended = _OUTCOMES.get("cancelled" if stopped else history.outcome or "")
        # Slurm may requeue a job that it has preempted, or whose node it has lost.
        if ended and (history.outcome not in ("preempted", "node_lost") or history.owner):
            return ended
        so_far: Standing = ("running" if history.is_started and not history.outcome else "pending", None)
        # What cannot be seen from here is given a while to answer a cancel. Otherwise nothing would ever end it.
        unseen = _OUTCOMES["cancelled"] if history.is_cancelled and not _is_recent(run) else so_far
        if history.owner:
            alive = local.is_alive(history.owner)
            if history.is_started or not history.is_cancelled:
                if alive:
                    return so_far
                if alive is None and not self._has_lost_allocation(run, history):
                    return unseen
        elif run.record.executor == "slurm":
            if self.queue is None and slurm.is_installed():
                return so_far  # a controller that is down for a moment says nothing about its jobs
            if not self._is_in(self._job_of(history.job_id), run) and self.is_elsewhere(run):
                return unseen
            if standing := self._by_slurm(run, history, so_far):
                return standing
        if not (history.owner or history.job_id) and _is_being_submitted(run, history):
            return so_far
        return ended or _from_traces(run, history)

    def _has_lost_allocation(self, run: Run, history: History) -> bool:
        if not history.job_id or self.queue is None or self.is_elsewhere(run):
            return False
        return not any(job.number == history.job_id and _is_live(job) for job in self.queue.values())

    def _by_slurm(self, run: Run, history: History, so_far: Standing) -> Standing | None:
        job = self._job_of(history.job_id)
        if not history.job_id and run.record.point and self.live_jobs_of(run):
            return so_far
        if job and job.state == "COMPLETING" and history.outcome == "requeued":
            return so_far
        if job and job.state == "CANCELLED" and job.reason.startswith("Dependency") and not history.is_cancelled:
            return "cancelled", "dependency"
        if job and job.state == "COMPLETED":
            return so_far if _is_recent(run) else None  # its last event may not have reached this node yet
        if job:
            return _SLURM_STATES.get(job.state, so_far)
        if history.job_id and self.queue is not None:
            return _SLURM_STATES.get(self._accounts.get(history.job_id, ""))
        return None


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
    from runpack.job import results, work_changes

    facts = results.collect(run, attempts[-1].number if attempts else 0)
    if len(attempts) > 1 or (attempts and run.record.parent):
        with contextlib.suppress(RunpackError, OSError):  # results_error tells of it
            facts["code_changes"] = work_changes.of_bundle(run.record.bundle, run.record.store).edits_that_ran(run)
    return facts


def _is_live(job: slurm.Job) -> bool:
    return _SLURM_STATES.get(job.state, ("unknown",))[0] in LIVE_STATES


def _is_settled(run: Run) -> bool:
    record = run.record
    final = record.state not in (*LIVE_STATES, "unknown") or record.cause == "vanished"
    return final and not record.points and record.events_seen >= events.size(run.folder)


def _is_being_submitted(run: Run, history: History) -> bool:
    never_will_be = history.creator and not history.has_left_home and local.is_alive(history.creator) is False
    return _is_recent(run) and not history.is_cancelled and not never_will_be


def _is_recent(run: Run) -> bool:
    last_write = run.folder.events.stat().st_mtime if events.size(run.folder) else run.record.created
    return time.time() - last_write < _SUBMITTING_SECONDS


def _from_traces(run: Run, history: History) -> Standing:
    if history.is_cancelled:
        return _OUTCOMES["cancelled"]
    if history.termination in _OUTCOMES:
        return _OUTCOMES[history.termination]
    if history.is_started and len(history.attempts) == 1:  # or the words may be an earlier attempt's
        ending = logs.ending(run.folder.log)
        for pattern, outcome in _LAST_WORDS.items():
            if re.search(pattern, ending):
                return _OUTCOMES[outcome]
    if history.step and reports.failure(run.folder, history.attempts[-1].number, history.step):
        return _OUTCOMES["failed"]
    return "unknown", "vanished" if run.record.executor != "slurm" or slurm.is_installed() else None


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
        "attempts": tuple(history.attempts),
        "events_seen": history.size,
    }
    return facts if state in LIVE_STATES else facts | _results(run, history.attempts)


def _saved(run: Run, facts: dict[str, Any]) -> Run:
    record: Record = run.record.model_copy(update=facts)
    updated = Run(run.folder, record)
    if record != run.record:
        with contextlib.suppress(OSError):  # a colleague's run can be looked at too
            updated.save()
    return updated
