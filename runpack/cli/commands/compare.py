from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from runpack.base.errors import RunpackError
from runpack.cli import options, terminal


def command(
    runs: Annotated[
        list[str] | None,
        Argument(metavar="[RUN]...", help="Runs, sweeps, archives, or a name for all who have it. Default: last."),
    ] = None,
    tag: Annotated[list[str] | None, Option("--tag", metavar="TAG", help="Add the runs with this tag.")] = None,
    sort: Annotated[
        str | None,
        Option(metavar="METRIC", help="Rank by this, not by the main metric. METRIC:min or :max says what is better."),
    ] = None,
    metric: Annotated[
        list[str] | None, Option("--metric", metavar="NAME", help="Show and draw only these metrics.")
    ] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print the table as CSV, with every metric.")] = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the curves and the ranking: SVG, PNG or PDF.")
    ] = None,
    site: options.Site = None,
    as_json: options.Json = False,
) -> None:
    """Rank runs and the points of sweeps by a metric, with what differs between them and their curves."""
    from runpack.cli import compare_view
    from runpack.compare import entrants, figure, formats
    from runpack.compare.table import make_table
    from runpack.job.sites import find_home
    from runpack.runs.labels import LAST

    if as_csv and as_json:
        raise RunpackError("--csv and --json both print the table", "Choose one.")
    if plot:
        figure.check(plot)
    reporter = terminal.Terminal()
    found = entrants.gather(runs or ([] if tag else [LAST]), tag or (), find_home(site), reporter)
    table = make_table(found, sort, metric or ())
    if as_csv:
        formats.write_csv(table, sys.stdout)
    elif as_json:
        terminal.show_json(formats.as_json(table))
    else:
        compare_view.show(table)
    if plot:
        sys.stdout.flush()
        figure.save(table, plot, reporter)
        reporter.note(f"Wrote {plot}")
