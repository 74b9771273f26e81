from __future__ import annotations

import dataclasses
from typing import Annotated

from typer import Exit, Option

from runpack.base.report import counted
from runpack.cli import options, terminal


def command(
    bundle: options.Bundle,
    restore: Annotated[bool, Option("--restore", help="Put a sound file into the store, if it is not there.")] = False,
    site: options.Site = None,
    as_json: options.Json = False,
) -> None:
    """Check every hash of a bundle or an archive, and mend the store's copy from a sound file."""
    from runpack.job.sites import find_home
    from runpack.upkeep.verify import verify

    found = verify(bundle, find_home(site).store, terminal.Terminal(), restore)
    if as_json:
        terminal.show_json({"sound": not found.problems, **dataclasses.asdict(found)})
    else:
        for line in (*(f"mended in the store: {n}" for n in found.mended), *(f"damaged: {p}" for p in found.problems)):
            terminal.show(line)
        if not found.problems:
            terminal.show(f"{bundle} is sound: {counted(found.checked, 'member')} checked")
    if found.problems:
        terminal.Terminal().note("A full, sound copy of the file mends the store: runpack verify FILE")
        raise Exit(1)
