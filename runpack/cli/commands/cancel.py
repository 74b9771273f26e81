from __future__ import annotations

from runpack.base.report import counted
from runpack.cli import options, terminal


def command(run: options.Run = None, site: options.Site = None) -> None:
    """Stop a run, or every point of a sweep. Its folder stays."""
    from runpack.job.cancel import cancel
    from runpack.job.sites import find_home
    from runpack.runs import lookup

    found = lookup.find(run, find_home(site).runs)
    stopped = cancel(found)
    if not stopped:
        terminal.show(f"Run {found.record.id} had already ended.")
    else:
        points = f" ({counted(len(stopped), 'point')})" if found.record.points else ""
        terminal.show(f"Cancelled run {found.record.id}{points}.")
