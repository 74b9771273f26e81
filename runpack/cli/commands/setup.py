from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

from runpack.cli import terminal


def command(
    prefix: Annotated[Path | None, Option(metavar="DIR", help="Install here, and put DIR/bin on PATH.")] = None,
    force: Annotated[bool, Option("--force", help="Install even if there is a runtime.")] = False,
) -> None:
    """Install Apptainer without root, if this machine has no container runtime."""
    from runpack.runtimes import apptainer

    runtime = None if force or prefix else apptainer.find()
    if not runtime:
        target = prefix or apptainer.default_prefix()
        with terminal.Terminal().task(f"Installing Apptainer into {target}"):
            runtime = apptainer.install(target)
    terminal.show(f"The container runtime is {runtime.program}")
