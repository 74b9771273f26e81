from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit

from runpack.base.report import counted
from runpack.cli import options, terminal


def command(
    context: Context,
    script: Annotated[Path, Argument(metavar="SCRIPT", help="A launch script in bash.")],
    as_json: options.Json = False,
) -> None:
    """Find the bugs in a launch script, without running it: runpack lint SCRIPT [-- ARGS...]"""
    from runpack.importer.api import lint_script

    findings = lint_script(script, context.obj)
    errors = sum(finding.severity == "error" for finding in findings)
    warnings = len(findings) - errors
    if as_json:
        listed = [asdict(finding) for finding in findings]
        terminal.show_json({"script": str(script), "errors": errors, "warnings": warnings, "findings": listed})
    else:
        for finding in findings:
            terminal.show(finding.describe(str(script)))
        terminal.show(f"{counted(errors, 'error')}, {counted(warnings, 'warning')}")
    raise Exit(1 if errors else 0)
