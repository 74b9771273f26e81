from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from runpack.base.errors import RunpackError
from runpack.cli import terminal


def command(
    context: Context,
    output: Annotated[Path, Option("-o", metavar="FILE", help="Where to write.")] = Path("runpack.yaml"),
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a commented recipe: runpack init [-- COMMAND...]"""
    from runpack.base.files import write_atomically
    from runpack.freeze.starter import starter_recipe

    if output.exists() and not force:
        raise RunpackError(f"{output} exists", "Edit it, or replace it with --force.")
    write_atomically(output, starter_recipe(context.obj).encode())
    terminal.show(f"Wrote {output}. Edit it, then: runpack build")
