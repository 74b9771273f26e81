"""What `runpack files` prints, and what `inspect` says of an archive's run."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from runpack.base.report import counted, human_size
from runpack.cli import terminal
from runpack.reproduction.file_list import FileList, ListedPath
from runpack.runs.files import holder_of
from runpack.runs.record import LIVE_STATES

_IN_A_FOLDER = 10  # more are shown as their folder
_MOST_ROWS = 60


def show(listed: FileList) -> None:
    so_far = ", so far" if listed.state in LIVE_STATES else ""
    terminal.show(f"Run {listed.id} ({listed.state}){so_far}:")
    found = [*rows_of_inputs(listed), *_rows(listed.wrote)]
    if found:
        terminal.show_table(found)
    elif so_far:
        terminal.show("Nothing is noted yet. A job's notes can be a minute or more behind.")
    else:
        terminal.show("Nothing was read or written outside the bundle.")
    if not listed.is_watched:
        terminal.show("This run was not watched, so only the paths that it named are known.")


def rows_of_inputs(listed: FileList) -> Iterator[tuple[str, str]]:
    yield from _rows(listed.read)
    for repository, revisions in listed.hub_revisions.items():
        yield from (("model", f"{repository} at {revision}, from Hugging Face") for revision in revisions)
    yield from (("unwatched", f"{program}: what it read and wrote is not known") for program in listed.unwatched)


def _rows(paths: Sequence[ListedPath]) -> Iterator[tuple[str, str]]:
    for how in dict.fromkeys(path.how for path in paths):
        for is_cache in (False, True):
            for path in _folded([path for path in paths if (path.how, path.is_cache) == (how, is_cache)]):
                yield how, f"{path.path}{'/' * path.is_folder}{_amount(path)}"


def _amount(path: ListedPath) -> str:
    count = f"{'about ' * path.is_estimate}{counted(path.files, 'file')}" if path.is_folder and path.files else ""
    size = human_size(path.size) if path.size is not None and (path.size or not path.is_folder) else ""
    facts = ", ".join(filter(None, [count, size, "cache or setting" * path.is_cache]))
    return f" ({facts})" if facts else ""


def _folded(paths: list[ListedPath]) -> list[ListedPath]:
    """Many in one folder become that folder, from the deepest up."""
    for depth in range(max((path.path.count("/") for path in paths), default=0), 1, -1):
        counts = Counter(posixpath.dirname(path.path) for path in paths if path.path.count("/") == depth)
        most = _IN_A_FOLDER if len(paths) <= _MOST_ROWS else 1
        crowded: dict[str, list[ListedPath]] = {folder: [] for folder, count in counts.items() if count > most}
        rest: list[ListedPath] = []
        for path in paths:
            holder = holder_of(path.path, crowded)
            (crowded[holder] if holder else rest).append(path)
        paths = [*rest, *(_summed(folder, inside) for folder, inside in crowded.items())]
    return sorted(paths, key=lambda path: path.path)


def _summed(folder: str, paths: Sequence[ListedPath]) -> ListedPath:
    is_estimate = any(path.is_estimate for path in paths)
    size = None if is_estimate else sum(path.size or 0 for path in paths)
    files = sum(path.files for path in paths)
    return replace(paths[0], path=folder, is_folder=True, files=files, size=size, is_estimate=is_estimate, digest="")
