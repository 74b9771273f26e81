from __future__ import annotations

from typing import Annotated

from typer import Context, Exit, Option

from runpack.cli import options, terminal


def command(
    context: Context,
    run: options.Run = None,
    node: Annotated[
        str | None, Option("--node", metavar="NODE", help="A name, or a number from 0. Default: the first.")
    ] = None,
    site: options.Site = None,
) -> None:
    """Open a shell that sees a running job's files: runpack attach RUN [-- COMMAND...]"""
    from runpack.job.attach import attach
    from runpack.job.sites import find_home
    from runpack.runs import lookup

    raise Exit(attach(lookup.find(run, find_home(site).runs), node, context.obj, terminal.Terminal()))
