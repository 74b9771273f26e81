from __future__ import annotations

from runpack.base.errors import RunpackError
from runpack.cli import options, terminal


def command(site: options.Site = None, as_json: options.Json = False) -> None:
    """List the runs, newest last."""
    from runpack.cli import outcome
    from runpack.job.observe import Observer
    from runpack.job.sites import find_home
    from runpack.runs import catalog

    home, observer, reporter = find_home(site), Observer(), terminal.Terminal()
    rows = []
    for folder in catalog.folders(home.runs):
        try:
            rows.append(outcome.brief(observer.refresh(catalog.load(folder))))
        except (RunpackError, OSError) as error:  # one bad folder must not hide the others
            reporter.warn(f"{folder.path} is left out: {error}")
    rows.sort(key=lambda row: (row["created"], row["id"]))
    if as_json:
        terminal.show_json(rows)
    elif not rows:
        reporter.note(f"There are no runs in {home.runs}.")
    else:
        table = [["RUN", "NAME", "STATE", "SHAPE", "JOB", "BUNDLE", "CREATED"]]
        for row in rows:
            plain = [row[key] or "-" for key in ("id", "name", "state", "shape", "job_id")]
            table.append([*plain, row["bundle"][:12], outcome.clock(row["created"])])
        terminal.show_table(table)
