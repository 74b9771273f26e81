"""How `run`, `resume` and `status` tell what became of a run."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

import typer

from runpack.cli import network_view, places_view, terminal, watch_view
from runpack.job import follow
from runpack.job.follow import Echo
from runpack.job.latest import drift_warnings, with_current_facts
from runpack.job.observe import scheduler_of
from runpack.recipe.values import plain
from runpack.runs import causes, logs, reports
from runpack.runs.catalog import Run
from runpack.runs.logs import Tail
from runpack.runs.record import LIVE_STATES


def echo_for(as_json: bool) -> Echo:
    return terminal.echo_aside if as_json else terminal.echo


def conclude(run: Run, *, wait: bool, as_json: bool, tail: Tail | None = None) -> None:
    """Wait if asked to, report, and exit with the job's status."""
    reporter, name = terminal.Terminal(), run.record.id
    queued = scheduler_of(run).is_batch
    if queued and not wait:
        reporter.note(f"Follow it with: runpack logs -f {name}")
        if as_json:
            terminal.show_json(summary(run))
        else:
            terminal.show(name)
        return
    if queued:
        try:
            run = follow.wait(run, echo_for(as_json), reporter, tail)
        except KeyboardInterrupt:
            reporter.note(f"\nThe job goes on. Follow it: runpack logs -f {name}. Stop it: runpack cancel {name}")
            raise
    run = with_current_facts(run, reporter)
    points = run.points()
    for warning in (
        *drift_warnings(run.record),
        *watch_view.warnings(run, points),
        *network_view.warnings(run, points),
    ):
        reporter.warn(warning)
    places = places_view.find(run)
    rows = (*places_view.rows(run, places), *network_view.rows(run, points))
    results = (f"  {kind:<7}  {text}" for kind, text in rows)
    heading = f"Run {name}: {state_of(run)}. Its folder: {run.folder.path}"
    reporter.note("\n".join([heading, *results, *explanation(run)]))
    if as_json:
        terminal.show_json(summary(run) | {"results": [place.model_dump() for place in places]})
    raise typer.Exit(1 if run.record.exit_code is None else run.record.exit_code)


def summary(run: Run) -> dict[str, Any]:
    readable = {"params": plain(run.record.params), "point": plain(run.record.point)}
    return run.record.model_dump() | readable | {"folder": str(run.folder.path), "advice": causes.advice(run.record)}


def brief(run: Run) -> dict[str, Any]:
    record = run.record
    shape = f"{record.shape}{f', {record.points} points' if record.points else ''}"
    keys = ("id", "name", "state", "exit_code", "cause", "job_id", "bundle", "created")
    return {key: getattr(record, key) for key in keys} | {"shape": shape, "folder": str(run.folder.path)}


def clock(moment: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def state_of(run: Run) -> str:
    record = run.record
    if record.state == "failed":
        cause = f", {record.cause.replace('_', ' ')}" if record.cause else ""
        return f"failed (exit code {record.exit_code}{cause})"
    if record.cause in ("preempted", "not_started"):
        return f"{record.state} ({record.cause.replace('_', ' ')})"
    return record.state


def explanation(run: Run) -> Iterator[str]:
    record = run.record
    for attempt in record.attempts:
        if reports.has_lost_writes(run.folder, attempt.number):
            yield f"A part of the logs of attempt {attempt.number} is missing, since it could not be written."
    if record.code_changes.count:
        yield "Frozen files were edited in work/, so the bundle is not all that ran:"
        yield from (f"  {line}" for line in record.code_changes.lines())
    if record.metrics_missing and record.state == "completed":
        yield f"The run gave no value for {', '.join(record.metrics_missing)}. Check `metrics` against its log."
    for step in reports.failed_steps(run.folder, record.attempts[-1].number) if record.attempts else ():
        if not record.failure or step.part != record.failure.part:
            yield f"{step.part} failed with exit code {step.code}, and the script went on."
    if record.state in (*LIVE_STATES, "completed"):
        return
    if record.points:
        failed = [point for point in run.points() if point.record.state != "completed"]
        yield f"{len(failed)} of {record.points} points did not complete. The first is {failed[0].record.id}:"
        yield from explanation(failed[0])
        if failed[0].record.cause != "not_started" and (left := sum(p.record.cause == "not_started" for p in failed)):
            yield f"The sweep's jobs ended before the turn of {left} of them. Continue with: runpack resume {record.id}"
        return
    if record.failure:
        yield causes.headline(record.failure, "the script" if run.folder.launch_script.exists() else "the task")
        yield from (f"  | {line}" for line in record.failure.output.splitlines())
    elif record.state == "failed" and not record.cause:
        yield "No rank reported a failure. The log ends with:"
        yield from (f"  | {line}" for line in logs.ending(run.folder.log).splitlines()[-10:])
    if advice := causes.advice(record):
        yield advice
