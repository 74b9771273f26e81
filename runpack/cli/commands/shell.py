from __future__ import annotations

import typer

from runpack.cli import options, terminal


def command(
    context: typer.Context,
    bundle: options.Bundle,
    params: options.Set = None,
    env: options.Env = None,
    paths: options.Paths = None,
    isolated: options.Isolated = False,
    site: options.Site = None,
    runtime: options.Runtime = None,
) -> None:
    """Open a bundle's frozen environment here: runpack shell BUNDLE [-- COMMAND...]"""
    from runpack.bundle.bundle import open_bundle
    from runpack.job.flags import make_flags
    from runpack.job.shell import shell
    from runpack.job.sites import find_home

    flags = make_flags(
        params=options.pairs("--set", params),
        env=options.pairs("--env", env),
        paths=options.pairs("--path", paths),
        isolated=isolated,
        runtime=runtime,
    )
    home = find_home(site)
    raise typer.Exit(shell(open_bundle(bundle, home.store), home, flags, context.obj, terminal.Terminal()))
