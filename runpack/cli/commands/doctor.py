from __future__ import annotations

import dataclasses

import typer

from runpack.cli import options, terminal


def command(site: options.Site = None, as_json: options.Json = False) -> None:
    """Show what this machine can do, and the fix for what it cannot."""
    from runpack.job.sites import find_home
    from runpack.upkeep.doctor import examine

    checks = examine(find_home(site))
    if as_json:
        terminal.show_json([dataclasses.asdict(check) for check in checks])
    else:
        rows = []
        for check in checks:
            rows.append(("ok" if check.ok else "FAIL" if check.required else "note", check.name, check.detail))
            rows += [("", "", f"fix: {check.fix}")] if check.fix and not check.ok else []
        terminal.show_table(rows)
    raise typer.Exit(1 if any(check.required and not check.ok for check in checks) else 0)
