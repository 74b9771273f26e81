from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from runpack.base.errors import RunpackError
from runpack.cli import options, questions, terminal

if TYPE_CHECKING:
    from runpack.runtimes.checks import Check
    from runpack.upkeep.checkup.examine import Report


def command(
    job: Annotated[bool, typer.Option("--job", help="Also check from the compute nodes, with one small job.")] = False,
    partition: options.Partition = None,
    account: options.Account = None,
    nodes: options.Nodes = None,
    gpus_per_node: options.GpusPerNode = None,
    time: options.Time = None,
    sbatch: options.Sbatch = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Write the site file that --job offers, unasked.")] = False,
    site: options.Site = None,
    as_json: options.Json = False,
) -> None:
    """Show what this machine and its cluster can do, and the fix for what they cannot."""
    for_the_job: dict[str, Any] = {
        "partition": partition,
        "account": account,
        "nodes": nodes,
        "gpus_per_node": gpus_per_node,
        "time": time,
        "sbatch": sbatch or None,
    }
    if job:
        from runpack.job.flags import make_flags
        from runpack.upkeep.checkup import examine

        report = examine.examine(make_flags(site=site, **for_the_job), terminal.Terminal(is_brief=True))
        checks = report.checks
        (_report_as_json if as_json else _report)(report, yes)
    else:
        from runpack.job.sites import find_home
        from runpack.upkeep import doctor

        if given := [name for name, value in (for_the_job | {"yes": yes or None}).items() if value is not None]:
            raise RunpackError(f"--{given[0].replace('_', '-')} is for the check from compute nodes", "Add --job.")
        checks = doctor.examine(find_home(site))
        terminal.show_json(list(map(dataclasses.asdict, checks))) if as_json else _show(checks)
    raise typer.Exit(1 if any(check.required and not check.ok for check in checks) else 0)


def _show(checks: Sequence[Check]) -> None:
    rows = []
    for check in checks:
        first, *more = check.detail.split("\n")
        rows.append(("ok" if check.ok else "FAIL" if check.required else "note", check.name, first))
        rows += [("", "", text) for text in (*more, *([f"fix: {check.fix}"] if check.fix and not check.ok else []))]
    terminal.show_table(rows)


def _report(report: Report, yes: bool) -> None:
    _show(report.checks)
    if not (site := report.site):
        return
    exists = site.file.exists()
    terminal.show(f"\n{'To add to' if exists else 'For a new site file,'} {site.file}:\n\n{site.text}")
    print(end="", flush=True)
    if yes or questions.agrees("Add these lines?" if exists else "Write it?"):
        site.write()
        terminal.show(f"Wrote {site.file}.")
    else:
        terminal.show("Nothing was written. Copy the lines there, or run this again with --yes.")


def _report_as_json(report: Report, yes: bool) -> None:
    site = report.site
    offered = site and {"file": str(site.file), "text": site.text, "written": False}
    try:
        if site and offered and yes:
            site.write()
            offered["written"] = True
    finally:
        terminal.show_json({"checks": list(map(dataclasses.asdict, report.checks)), "site": offered})
