from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from runpack.base.errors import RunpackError, suggest
from runpack.cli import options, terminal


def command(
    run: options.Run = None,
    tags: Annotated[list[str] | None, Argument(metavar="[TAG...]", help="Tags to add.")] = None,
    remove: Annotated[list[str] | None, Option("--remove", metavar="TAG", help="A tag to take away.")] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="Its new name.")] = None,
    note: Annotated[str | None, Option("--note", metavar="TEXT", help="Its new note. An empty one deletes it.")] = None,
    site: options.Site = None,
) -> None:
    """Add tags to a run or a point of a sweep, or change its name or its note, at any time."""
    from runpack.job.sites import find_home
    from runpack.runs import catalog, labels, lookup

    added, removed = labels.checked_tags(tags or ()), labels.checked_tags(remove or ())
    if name is not None:
        labels.check_name(name)
    runs = find_home(site).runs
    found = lookup.find(run, runs)
    for tag in set(removed).difference(found.record.tags):
        raise RunpackError(f'run {found.record.id} has no tag "{tag}"', suggest(tag, found.record.tags))
    if added or removed or name or note is not None:
        change = labels.Change(point=found.record.point_index, name=name, note=note, added=added, removed=removed)
        labels.append(found.whole_folder, change)
    record = catalog.load(found.folder).record
    rows = [("run", f"{record.id} ({record.name})"), ("tags", " ".join(record.tags)), ("note", record.note)]
    terminal.show_table([row for row in rows if row[1]])
    if name and len(namesakes := lookup.called(name, catalog.listed(runs))) > 1:
        terminal.Terminal().warn(f"{len(namesakes)} runs are now called {name}, so the name alone does not say which.")
