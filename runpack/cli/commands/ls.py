from __future__ import annotations

from typing import Annotated

from typer import Option

from runpack.base.errors import RunpackError
from runpack.base.report import counted
from runpack.cli import options, terminal


def command(
    everything: Annotated[bool, Option("--all", "-a", help="Those of other projects too.")] = False,
    tags: Annotated[list[str] | None, Option("--tag", metavar="TAG", help="Only those with this tag.")] = None,
    states: Annotated[
        list[str] | None, Option("--state", metavar="STATE", help="Only those in this state, like running or failed.")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="DATE", help="Submitted then or later: 2026-12-30, today, 12h or 3d.")
    ] = None,
    until: Annotated[str | None, Option(metavar="DATE", help="Submitted then or earlier.")] = None,
    site: options.Site = None,
    as_json: options.Json = False,
) -> None:
    """List this project's runs, newest last, with what each changed and its main metric."""
    from runpack.cli import list_view
    from runpack.job.observe import Observer
    from runpack.job.sites import find_home
    from runpack.runs import catalog, lookup, variations
    from runpack.runs.folder import RunFolder
    from runpack.runs.selection import Selection

    def leave_out(folder: RunFolder, error: Exception) -> None:
        reporter.warn(f"{folder.path} is left out: {error}")

    selection = Selection.read(tags or (), states or (), since, until)
    home, observer, reporter = find_home(site), Observer(), terminal.Terminal()
    listed = catalog.listed(home.runs, leave_out)
    own = listed if everything else lookup.within_reach(listed)
    runs = [part for run in own for part in (run, *catalog.labelled_points(run))]
    rows = []
    for run, changed in zip(runs, variations.of([run.record for run in runs]), strict=True):
        try:
            if selection.may_take(run.record):
                found, points = observer.refresh_sweep(run) if run.record.points else (observer.refresh(run), [])
                rows += [list_view.row(found, points, changed)] if selection.takes(found.record) else []
        except (RunpackError, OSError) as error:
            leave_out(run.folder, error)
    if as_json:
        terminal.show_json(rows)
    elif rows:
        list_view.show(rows)
    elif own:
        reporter.note(f"Nothing fits among {counted(len(own), 'run')}.")
    else:
        reporter.note("This project has no runs." if listed else f"There are no runs in {home.runs}.")
    if len(own) < len(listed):
        reporter.note(f"Other projects have {counted(len(listed) - len(own), 'run')}: runpack ls --all")
