"""Runs a written run in the foreground, and stops it on Ctrl-C."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Sequence

from runpack.base import signals
from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.job import follow, keyboard, secrets
from runpack.job.follow import Echo
from runpack.job.keyboard import Keyboard
from runpack.job.observe import Observer, scheduler_of
from runpack.job.prepare import Prepared
from runpack.runs import catalog, events
from runpack.runs.catalog import Run
from runpack.schedulers import foreground


def run_points(prepared: Prepared, indexes: Sequence[int], echo: Echo | None, reporter: Reporter) -> Run:
    """One point after another, in the foreground. Ctrl-C stops the one that runs and cancels the rest."""
    env = secrets.into(prepared.request.scheduler.environment({}), prepared.all_secret_values)
    reads_on_demand = prepared.request.scheduler.is_one_machine and not prepared.request.runtime.reads_ahead
    waiting = [prepared.plans[index][0] for index in indexes]
    if cluster := prepared.request.capacity.cluster:
        for run in waiting:
            events.append(run.folder, "cluster", cluster)
    foreground.announce(list(dict.fromkeys(run.folder for run in (prepared.run, *waiting))), os.getpid())
    try:
        with signals.handling(signal.default_int_handler, signal.SIGTERM, signal.SIGHUP):
            for earlier in prepared.waits_for:
                if (state := follow.wait(earlier, None, reporter).record.state) != "completed":
                    raise RunpackError(f"--after {earlier.record.id}: that run's state is {state}")
            while waiting:
                run = waiting.pop(0)
                if prepared.run.record.points:
                    reporter.note(f"Point {run.record.id}")
                if not events.read(run.folder).is_cancelled:
                    with keyboard.connected(bool(echo), reads_on_demand) as keys:
                        _run_one(run, env, keys, echo, reporter)
    finally:
        for run in waiting:
            events.append(run.folder, "cancelled")
        finished = Observer().refresh(catalog.load(prepared.run.folder))
    return finished


def _run_one(run: Run, env: dict[str, str], keys: Keyboard, echo: Echo | None, reporter: Reporter) -> None:
    tail = follow.new_output(run)
    prompts = {"SLURM_UNBUFFEREDIO": "1"} if keys.is_connected and scheduler_of(run).queue else {}  # or srun holds them
    child = None
    try:
        with signals.postponed(signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # until there is a child to stop
            child = foreground.start(run.folder, env | prompts, keys.for_job)
            foreground.announce([run.folder], child.pid)
        while child.poll() is None:
            time.sleep(0.05)
            keys.pass_on()
            follow.relay(tail, echo)
        follow.relay(tail, echo)
    except BaseException:
        if child:
            with signals.handling(signals.do_nothing, signal.SIGINT):  # the agents kill what lingers, within seconds
                reporter.note(f"Stopping run {run.record.id}.")
                events.append(run.folder, "cancelled")
                child.terminate()
                child.wait()
        raise
