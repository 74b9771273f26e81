from __future__ import annotations

from runpack.cli import options, terminal
from runpack.report import counted


def command(run: options.Run, site: options.Site = None) -> None:
    """Stop a run, or every point of a sweep. Its folder stays."""
    from runpack.home import Home
    from runpack.runs import catalog
    from runpack.workflows.cancel import cancel

    found = catalog.find(run, Home.find(site).runs)
    stopped = cancel(found)
    if not stopped:
        terminal.show(f"Run {found.record.id} had already ended.")
    else:
        points = f" ({counted(len(stopped), 'point')})" if found.record.points else ""
        terminal.show(f"Cancelled run {found.record.id}{points}.")
