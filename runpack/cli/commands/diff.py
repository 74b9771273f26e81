from __future__ import annotations

import os
import sys
from typing import Annotated

from typer import Argument, Exit

from runpack.cli import options, terminal


def command(
    old: Annotated[str, Argument(metavar="A", help="A bundle, an archive or a run.")],
    new: Annotated[str, Argument(metavar="B", help="Another.")],
    site: options.Site = None,
    as_json: options.Json = False,
) -> None:
    """Show what differs between two bundles or runs. Exits with 1 if anything does."""
    from runpack.job.sites import find_home
    from runpack.reproduction import differences, experiment
    from runpack.reproduction.verdict import compare

    home = find_home(site)
    first, second = (experiment.find(reference, home, terminal.Terminal()) for reference in (old, new))
    found, comparison = differences.drift(first, second), None
    if first.outcome and second.outcome:
        first.refuse_sweep()
        second.refuse_sweep()
        comparison = compare(first.outcome, second.outcome, first.bundle.recipe)
        found += differences.of_results(comparison, first.outcome.record, second.outcome.record)
    if as_json:
        listed = [difference.model_dump() for difference in found]
        terminal.show_json({"same": not found, "verdict": comparison and comparison.verdict, "differences": listed})
        raise Exit(int(bool(found)))
    rows = [(difference.topic, difference.summary) for difference in found]
    terminal.show_table(rows) if rows else terminal.show("No differences.")
    if comparison:
        terminal.show("\n  ".join([f"\nresults: {comparison.verdict.replace('_', ' ')}", *comparison.notes]))
    for difference in found:
        if difference.details:
            terminal.show("\n  ".join([f"\n{difference.topic}:", *difference.details]))
    if patch := "".join(difference.patch for difference in found):
        terminal.show("")
        sys.stdout.flush()
        terminal.echo(os.fsencode(terminal.printable(patch) if sys.stdout.isatty() else patch))
    raise Exit(int(bool(found)))
