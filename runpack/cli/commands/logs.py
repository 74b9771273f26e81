from __future__ import annotations

import os
import sys
from typing import Annotated

from typer import Option

from runpack.base.errors import RunpackError
from runpack.cli import options, terminal


def command(
    run: options.Run = None,
    keep_following: Annotated[bool, Option("--follow", "-f", help="Go on until the run ends.")] = False,
    tail: Annotated[int | None, Option("--tail", "-n", metavar="N", min=0, help="Only the last N lines.")] = None,
    rank: Annotated[int | None, Option(metavar="N", min=0, help="Only this rank's output.")] = None,
    step: Annotated[str | None, Option(metavar="NAME", help="Only this step's output.")] = None,
    site: options.Site = None,
) -> None:
    """Print a run's log. On a terminal, each rank has a colour."""
    from runpack.cli import watch_view
    from runpack.cli.colours import RankColours
    from runpack.job import follow
    from runpack.job.observe import Observer
    from runpack.job.sites import find_home
    from runpack.runs import logs, lookup

    found = Observer().refresh(lookup.find(run, find_home(site).runs, terminal.Terminal()))
    name = found.record.id
    if found.record.points:
        raise RunpackError(f"{name} is a sweep, and each point has a log", f"Name one: runpack logs {name}.0")
    selection = logs.LogSelection(found.folder, rank, step)
    is_whole = rank is None and step is None
    if tail is not None:
        selection.skip_to_last(tail)
    has_colours = is_whole and tail is None and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    colours = RankColours(found.folder) if has_colours else None  # they are worked out from the log's start
    for latest in follow.watch(found, terminal.Terminal()) if keep_following else [found]:
        for chunk in selection.news():
            terminal.echo(colours.paint(chunk) if colours else chunk)
        found = latest
    for warning in watch_view.warnings(found) if keep_following else ():
        terminal.Terminal().warn(warning)
    if not selection.has_found_any:
        if found.record.attempts and not is_whole:
            raise RunpackError(f"run {name} has no such log", f"See {found.folder.log.parent} for those it has.")
        terminal.Terminal().note(f"Run {name} has no log, as it has not started.")
