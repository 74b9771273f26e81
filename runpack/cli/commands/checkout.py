from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from runpack.cli import options, terminal


def command(
    bundle: Annotated[str, Argument(metavar="BUNDLE", help="A bundle, an archive or a run.")],
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    root: Annotated[str | None, Option(metavar="NAME", help="Which code root, if there are several.")] = None,
    site: options.Site = None,
) -> None:
    """Restore a bundle's code as a git work tree, with its uncommitted changes."""
    from runpack.freeze.build_report import git_summary
    from runpack.job.sites import find_home
    from runpack.reproduction import experiment
    from runpack.reproduction.checkout import checkout

    restored = checkout(experiment.find(bundle, find_home(site)).bundle, folder, root, terminal.Terminal())
    terminal.show(f"{folder}: {restored.name} ({git_summary(restored.git)})")
