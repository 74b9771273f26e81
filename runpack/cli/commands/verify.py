from __future__ import annotations

import dataclasses
from typing import Annotated

from typer import Exit, Option

from runpack.cli import options, terminal
from runpack.report import counted


def command(
    bundle: options.Bundle,
    restore: Annotated[bool, Option("--restore", help="Put a sound file into the store, if it is not there.")] = False,
    site: options.Site = None,
    as_json: options.Json = False,
) -> None:
    """Check every hash of a bundle or an archive, and mend the store's copy from a sound file."""
    from runpack.home import Home
    from runpack.workflows.verify import verify

    found = verify(bundle, Home.find(site).store, terminal.Terminal(), restore)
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
