from __future__ import annotations

from typing import Annotated

from typer import Option

from runpack.base.report import counted, human_size
from runpack.cli import options, questions, terminal

_LISTED = 10


def command(
    yes: questions.Yes = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be freed.")] = False,
    site: options.Site = None,
    as_json: options.Json = False,
) -> None:
    """Show what no stored bundle and no run needs, and free it."""
    from runpack.base.disk import size_of
    from runpack.job.sites import find_home
    from runpack.upkeep.garbage import collect_garbage, drop_stale_claims, find_garbage

    home, reporter = find_home(site), terminal.Terminal()
    garbage = find_garbage(home)
    size, paths = garbage.size, [*garbage.unneeded, *garbage.leftovers]
    show = reporter.note if as_json else terminal.show
    for path in paths[:_LISTED]:
        show(f"{human_size(size_of(path)):>8}  {path.relative_to(home.store.root)}")
    show(f"{human_size(size)} in {counted(len(paths), 'item')} can be freed in {home.store.root}.")
    if idle := [found[:12] for found in garbage.idle_bundles]:
        more = f" and {len(idle) - _LISTED:,} more" if len(idle) > _LISTED else ""
        reporter.note(f"No run uses these bundles, which `runpack rm` can forget: {' '.join(idle[:_LISTED])}{more}")
    freed, obstacle = 0, garbage.obstacle
    if paths and not dry_run:
        if yes or questions.agrees("Free it?"):
            freed, obstacle = collect_garbage(home, garbage)
            show(f"Freed {human_size(freed)}.")
        else:
            reporter.note("Nothing was removed. To free it without a question, add --yes.")
    if not dry_run:
        drop_stale_claims(home)
    if obstacle:
        reporter.warn(f"every blob stays: {obstacle}")
    if as_json:
        terminal.show_json({"size": size, "freed": freed, "paths": list(map(str, paths)), "obstacle": obstacle})
