from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from runpack.cli import options, terminal

_HEADINGS = {"taken": "Taken", "dropped": "Dropped", "todo": "To check", "required": "To do before `runpack build`"}


def command(
    context: Context,
    script: Annotated[Path, Argument(metavar="SCRIPT", help="A launch script in bash.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="Where to write.")] = Path("runpack.yaml"),
    force: Annotated[bool, Option("--force", help="Replace the files if they exist.")] = False,
    as_json: options.Json = False,
) -> None:
    """Write a recipe from a launch script, without running it: runpack import SCRIPT [-- ARGS...]"""
    from runpack.importer.api import import_script

    imported = import_script(script, output, context.obj, force)
    if as_json:
        terminal.show_json(asdict(imported) | {"recipe": str(output), "site": imported.site and str(imported.site)})
        return
    for finding in imported.findings:
        terminal.Terminal().note(finding.describe(str(script)))
    for topic, heading in _HEADINGS.items():
        if lines := [f"  {note.text}{note.place}" for note in imported.notes if note.topic == topic]:
            terminal.show("\n".join([f"{heading}:", *lines]))
    terminal.show(f"Wrote {output}.")
    if any(note.topic == "required" for note in imported.notes):
        terminal.show(f"To run the script as it is, with nothing to do: runpack sbatch {script}")
    if imported.site:
        terminal.show(f"Wrote {imported.site}, with what belongs to the cluster: runpack run --site {imported.site}")
