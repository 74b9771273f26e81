"""Finds what the symlinks in a folder of data lead to. A mount does not follow them, so they would dangle."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.hostpath import holds_home
from runpack.base.walk import continues_prefix
from runpack.paths.classify import PRIVATE_FOLDERS, is_system, outermost

_FEW_MOUNTS = 20
_MOST_MOUNTS = 500
_HINT = "Put copies or hard links in their place, or move what they lead to into one folder."


def link_targets(folder: str, prefix: str | None, is_data: bool) -> list[str]:
    """What to mount so that every link in `folder`, or among its files with `prefix`, resolves as on the host.

    A link into the system's folders leads to the image's. If `is_data`, that is refused for all but programs.
    """
    targets: set[str] = set()
    waiting, entered = [(folder, prefix)], {folder}
    while waiting:
        for link in _links_below(*waiting.pop()):
            for stop in (*_stops(link), os.path.realpath(link)):
                if is_within(stop, folder):
                    targets.update([folder] * os.path.isabs(os.readlink(link)))  # which may be mounted elsewhere
                elif not is_system(stop):
                    # For a file its folder, as its siblings tend to be linked too.
                    targets.add(stop if os.path.isdir(stop) else _wider(stop))
                elif is_data and not (stop.startswith("/dev/") or _is_program(link)):
                    raise RunpackError(f"{link} leads to {stop}, where a run sees the image and not the host", _HINT)
            real = os.path.realpath(link) if os.path.isdir(link) else folder
            if not (is_system(real) or is_within(real, folder) or real in entered):
                entered.add(real)
                waiting.append((real, None))

    found = outermost(targets)
    while len(found) > _FEW_MOUNTS:
        # From above, a linked folder would be a link again, and lead to what is not mounted.
        if found == (found := outermost(path if os.path.islink(path) else _wider(path) for path in found)):
            break
    if len(found) > _MOST_MOUNTS:
        raise RunpackError(f"the symlinks in {folder} lead to {len(found):,} places, too many to mount", _HINT)
    return found


def check_not_hidden(folder: str, prefix: str | None, points: Iterable[str]) -> None:
    """Refuse a link into a place that `folder` is mounted over, unless `folder` has that file itself."""
    hidden = [point for point in points if os.path.realpath(point) != folder]
    for link in _links_below(folder, prefix) if hidden else ():
        stop = next(_stops(link))
        for point in (point for point in hidden if is_within(stop, point) and not is_within(stop, folder)):
            shown = os.path.realpath(folder + stop[len(point) :])
            if not (os.path.exists(shown) and is_within(shown, folder)):
                raise RunpackError(
                    f"{link} leads into {point}, where the run would see {folder} instead",
                    f"Put hard links in place of the symlinks (ln without -s), or build with {folder} as the input.",
                )


def _links_below(top: str, prefix: str | None) -> Iterator[str]:
    """The symlinks below `top` that lead somewhere. A listing tells links from files, so no file costs a stat."""
    waiting = [top]
    while waiting:
        try:
            with os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    if prefix and not continues_prefix(entry, prefix):
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
                    elif entry.is_symlink() and os.path.exists(entry.path):
                        yield entry.path
        except (FileNotFoundError, NotADirectoryError, PermissionError):  # then the program cannot list it either
            continue


def _stops(link: str) -> Iterator[str]:
    """Each path that a link which resolves names on its way."""
    while os.path.islink(link):
        step = os.path.join(os.path.realpath(os.path.dirname(link)), os.readlink(link))
        link = os.path.normpath(step)
        link = link if os.path.exists(link) and os.path.samefile(link, step) else os.path.realpath(step)
        yield link


def _is_program(link: str) -> bool:
    return os.path.isfile(link) and os.access(link, os.X_OK)


def _wider(path: str) -> str:
    """Its folder, unless that is one which a run must not be given whole."""
    folder = os.path.dirname(path)
    return path if is_system(folder) or folder in PRIVATE_FOLDERS or holds_home(Path(folder)) else folder
