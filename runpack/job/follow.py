"""Waits for a run, passing its log on."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

from runpack.base.report import Reporter
from runpack.job.observe import Observer, scheduler_of
from runpack.runs import events
from runpack.runs.catalog import Run
from runpack.runs.logs import Tail
from runpack.runs.record import LIVE_STATES

Echo = Callable[[bytes], None]

_FIRST_QUESTION, _RAREST_QUESTION = 2.0, 30.0  # seconds between questions to the queue
_QUIET_LOOK = 0.5  # seconds between looks at a run that has no new events


def wait(run: Run, echo: Echo | None, reporter: Reporter, tail: Tail | None = None) -> Run:
    tail = tail or Tail(run.folder.log)
    for latest in watch(run, reporter):
        relay(tail, echo)
        run = latest
    return run


def watch(run: Run, reporter: Reporter) -> Iterator[Run]:
    """Yields the run often, and last when it has ended. It reads files each time, and the queue ever more rarely."""
    started = next_look = time.monotonic()
    interval, next_question, reason = _FIRST_QUESTION, started + _FIRST_QUESTION, None
    while True:
        now = time.monotonic()
        observer = Observer(ask_queue=(asking := now >= next_question))
        if asking or now >= next_look or run.record.points or events.size(run.folder) != run.record.events_seen:
            run, next_look = observer.refresh(run), now + _QUIET_LOOK
        yield run
        if run.record.state not in LIVE_STATES:
            return
        if asking:
            interval = min(interval * 1.3, _RAREST_QUESTION)
            next_question = time.monotonic() + interval
            job = observer.job_of(run, run.record.job_id) if scheduler_of(run).is_batch else None
            if job and job.waits_for not in (reason, None):
                reason = job.waits_for
                reporter.note(f"Job {job.id} is waiting in the queue ({reason}).")
        time.sleep(min(0.05 + (time.monotonic() - started) / 200, 1.0) + run.record.points / 500)


def new_output(run: Run) -> Tail:
    """A reader that skips what earlier attempts wrote."""
    return Tail(run.folder.log, run.folder.log.stat().st_size if run.folder.log.exists() else 0)


def relay(tail: Tail, echo: Echo | None) -> None:
    if echo:
        for chunk in tail.news():
            echo(chunk)
