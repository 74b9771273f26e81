"""`runpack run`: executes a bundle."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from runpack.base.files import PathLike
from runpack.base.report import Reporter
from runpack.bundle import leases
from runpack.bundle.bundle import Bundle, open_bundle
from runpack.job import follow, input_check, start
from runpack.job.flags import absolute, make_flags
from runpack.job.follow import Echo
from runpack.job.latest import with_current_facts
from runpack.job.plan.script import job_script, own_lines
from runpack.job.prepare import prepare
from runpack.job.sites import find_home
from runpack.runs.catalog import Run
from runpack.runs.home import Home
from runpack.runs.record import LIVE_STATES


def run(
    bundle: Bundle | PathLike,
    *,
    run_dir: PathLike | None = None,
    wait: bool = False,
    echo: Echo | None = None,
    reporter: Reporter | None = None,
    **flags: Any,
) -> Run:
    """Submit a bundle, or without a queue run it to its end. `flags` are the arguments of `make_flags`.

    `echo` gets the job's output while this call waits.
    """
    reporter = reporter or Reporter()
    chosen = make_flags(**flags)
    home = find_home(chosen.site)
    with ExitStack() as lease:
        lease.enter_context(leases.using(home.store, reporter))
        opened = _open(bundle, home)
        start.admit(opened, reporter)
        prepared = prepare(opened, home, chosen, run_dir=absolute(run_dir), reporter=reporter)
        started = start.start(input_check.checked(prepared, reporter), lease, echo, reporter)
    if wait and started.record.executor == "slurm":
        started = follow.wait(started, echo, reporter)
    return started if started.record.state in LIVE_STATES else with_current_facts(started, reporter)


def preview(
    bundle: Bundle | PathLike,
    *,
    run_dir: PathLike | None = None,
    reporter: Reporter | None = None,
    **flags: Any,
) -> str:
    """The script that `run` would start. Writes nothing."""
    reporter = reporter or Reporter()
    chosen = make_flags(**flags)
    home = find_home(chosen.site)
    prepared = prepare(_open(bundle, home), home, chosen, run_dir=absolute(run_dir), dry_run=True, reporter=reporter)
    if not (count := prepared.run.record.points):
        return start.script_of(prepared)
    first = job_script(prepared.plans[0][1])
    if prepared.run.record.executor != "slurm":
        reporter.note(f"This is the first of {count:,} points, which run one after another.")
        return first
    commented = "".join(f"# | {row}".rstrip() + "\n" for row in own_lines(prepared.plans[0][1]))
    return f"{start.script_of(prepared)}\n# Each of the {count:,} points has a script like this one:\n{commented}"


def _open(bundle: Bundle | PathLike, home: Home) -> Bundle:
    return open_bundle((bundle.file or bundle.id) if isinstance(bundle, Bundle) else Path(bundle), home.store)
