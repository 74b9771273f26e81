from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from runpack.base.report import counted
from runpack.cli import options, terminal


def command(
    bundle: Annotated[str, Argument(metavar="BUNDLE", help="A bundle, an archive or a run.")],
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    root: Annotated[str | None, Option(metavar="NAME", help="Which code root, if there are several.")] = None,
    results: Annotated[
        bool, Option("--results", help="Restore the results that `export --with-results` added, and not the code.")
    ] = False,
    site: options.Site = None,
) -> None:
    """Restore a bundle's code as a git work tree, with its uncommitted changes."""
    from runpack.freeze.build_report import git_summary
    from runpack.job.sites import find_home
    from runpack.reproduction import archived_results, experiment
    from runpack.reproduction.checkout import checkout

    subject, reporter = experiment.find(bundle, find_home(site)), terminal.Terminal()
    if results:
        terminal.show(f"{folder}: {counted(len(archived_results.extract(subject, folder, reporter)), 'result')}")
        return
    restored = checkout(subject.bundle, folder, root, reporter)
    if archived_results.held(subject):
        reporter.note("The archive has results too, which --results restores.")
    terminal.show(f"{folder}: {restored.name} ({git_summary(restored.git)})")
