from __future__ import annotations

from typing import Annotated

from typer import Argument

from runpack.base.errors import RunpackError
from runpack.base.report import counted
from runpack.cli import options, terminal


def command(
    references: Annotated[
        list[str] | None, Argument(metavar="[RUN...]", help="Runs to stop. Default: this project's last run.")
    ] = None,
    site: options.Site = None,
) -> None:
    """Stop runs, and every point of a sweep. Their folders stay."""
    from runpack.job.cancel import cancel
    from runpack.job.sites import find_home
    from runpack.runs import catalog, lookup

    runs, problems = find_home(site).runs, []
    # All are found before any is stopped.
    for folder in dict.fromkeys([lookup.find(reference, runs).folder for reference in references or ["last"]]):
        try:
            run = catalog.load(folder)
            stopped = cancel(run)
        except RunpackError as error:  # the others must stop all the same
            problems.append(error)
            continue
        points = f", {counted(len(stopped), 'point')}" if run.record.points and stopped else ""
        label = f"{run.record.id} ({run.record.name}{points})"
        terminal.show(f"Cancelled run {label}." if stopped else f"Run {label} had already ended.")
    if problems:
        hints = dict.fromkeys(problem.hint for problem in problems)
        raise RunpackError("; ".join(dict.fromkeys(problem.message for problem in problems)), "\n".join(hints))
