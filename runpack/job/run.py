"""`runpack run`: executes a bundle."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

from runpack.base.files import PathLike
from runpack.base.report import Reporter
from runpack.bundle import leases
from runpack.bundle.bundle import Bundle
from runpack.job import follow, input_check, outdated, run_files, start, subject
from runpack.job.flags import absolute, make_flags
from runpack.job.follow import Echo
from runpack.job.latest import with_current_facts
from runpack.job.options import RunOptions, takes_run_options
from runpack.job.plan.script import job_script, own_lines
from runpack.job.prepare import prepare
from runpack.job.sites import find_home
from runpack.runs.catalog import Run
from runpack.runs.home import Home
from runpack.runs.record import LIVE_STATES, Flags

if TYPE_CHECKING:
    from typing_extensions import Unpack


@takes_run_options
def run(
    bundle: Bundle | PathLike,
    *,
    run_dir: PathLike | None = None,
    wait: bool = False,
    echo: Echo | None = None,
    reporter: Reporter | None = None,
    **options: Unpack[RunOptions],
) -> Run:
    """Submit a bundle, or without a queue run it to its end.

    `echo` gets the job's output while this call waits.
    """
    reporter = reporter or Reporter()
    chosen = make_flags(**options)
    home = find_home(chosen.site)
    with ExitStack() as lease:
        lease.enter_context(leases.using(home.store, reporter))
        opened = subject.find(bundle, home).bundle
        outdated.warn(opened, reporter)
        return run_opened(opened, home, chosen, lease, run_dir=run_dir, wait=wait, echo=echo, reporter=reporter)


def run_opened(
    bundle: Bundle,
    home: Home,
    flags: Flags,
    lease: ExitStack,
    *,
    run_dir: PathLike | None,
    wait: bool = False,
    echo: Echo | None,
    reporter: Reporter,
) -> Run:
    """Like `run`. `lease` holds the store, and is closed once the run's record does."""
    start.admit(bundle, reporter)
    prepared = prepare(bundle, home, flags, run_dir=absolute(run_dir), reporter=reporter)
    started = start.start(input_check.checked(prepared, reporter), lease, echo, reporter)
    if wait and prepared.request.scheduler.is_batch:
        started = follow.wait(started, echo, reporter)
    return started if started.record.state in LIVE_STATES else with_current_facts(started, reporter)


@takes_run_options
def preview(
    bundle: Bundle | PathLike,
    *,
    run_dir: PathLike | None = None,
    reporter: Reporter | None = None,
    **options: Unpack[RunOptions],
) -> str:
    """The script that `run` would start. Writes nothing."""
    reporter = reporter or Reporter()
    chosen = make_flags(**options)
    home = find_home(chosen.site)
    opened = subject.find(bundle, home).bundle
    outdated.warn(opened, reporter)
    return preview_opened(opened, home, chosen, run_dir=run_dir, reporter=reporter)


def preview_opened(bundle: Bundle, home: Home, flags: Flags, *, run_dir: PathLike | None, reporter: Reporter) -> str:
    prepared = prepare(bundle, home, flags, run_dir=absolute(run_dir), dry_run=True, reporter=reporter)
    if not (count := prepared.run.record.points):
        return run_files.script_of(prepared)
    first = prepared.plans[0][1]
    if not prepared.request.scheduler.is_batch:
        reporter.note(f"This is the first of {count:,} points, which run one after another.")
        return job_script(first)
    commented = "".join(f"# | {row}".rstrip() + "\n" for row in own_lines(first))
    return f"{run_files.script_of(prepared)}\n# Each of the {count:,} points has a script like this one:\n{commented}"
