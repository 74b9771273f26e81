"""Decides what becomes of each host path that a run names but does not freeze as code."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from runpack.agent import layout
from runpack.base.files import is_within, numbered
from runpack.base.hostpath import holds_home
from runpack.base.walk import continues_prefix
from runpack.bundle.paths import HostPath, Kind

# These belong to the image or to the kernel. Folders of data further down, as in /usr/share/x, do not.
_SYSTEM = re.compile(
    rf"/|/(usr(/local)?(/share)?|var|opt|run)|/(proc|sys|dev|etc|{layout.ROOT[1:]}|\.singularity\.d)(/.*)?"
    r"|(/usr(/local)?)?/(s?bin|lib(32|64|x32|exec)?|include)(/.*)?",
    re.S,
)
PRIVATE_FOLDERS = ("/tmp", "/var/tmp")  # each job has its own
_MAX_MOUNTS = 50


def is_system(path: str | Path) -> bool:
    return bool(_SYSTEM.fullmatch(str(path)))


def describe(path: Path, name: str, kind: Kind | None = None, links: Collection[Path] = ()) -> HostPath:
    """How a container reaches `path`. `links` are the frozen symlinks, which already lead where they should."""
    kind, reached = (kind, path) if kind else _undeclared(path)
    real = os.path.realpath(reached)
    names = [real] if any(is_within(reached, link) for link in links) else [real, str(reached)]
    return HostPath(
        name=name,
        kind=kind,
        path=str(path),
        source=real,
        mount_points=tuple(dict.fromkeys(names)),
        required=kind != "absent",
    )


def files_of_prefix(prefix: Path) -> list[Path]:
    try:
        entries = list(os.scandir(prefix.parent))
    except OSError:
        return []
    return sorted(Path(entry.path) for entry in entries if continues_prefix(entry, prefix.name))


def existing_files(path: Path) -> list[Path]:
    """Itself, or the files of the data set whose prefix it is. Without an index, they may be old logs."""
    if os.path.exists(path):
        return [path]
    files = files_of_prefix(path)
    return files if any(file.suffix in (".idx", ".index") for file in files) else []


def outermost_first(named: Collection[Path]) -> list[Path]:
    """A list of a data set's files stands for their folders, as each mount slows the start of a container."""
    found = set(named)
    while len(found) > _MAX_MOUNTS:
        siblings = Counter(path.parent for path in found)
        crowded = {up for up, n in siblings.items() if n > 1 and not is_system(up) and not holds_home(up)}
        if not crowded:
            break
        found = {path.parent if path.parent in crowded else path for path in found}
    order = {path: index for index, path in enumerate(named)}
    return sorted(found, key=lambda path: (len(path.parts), order.get(path, 0), path))


def free_name(path: Path, taken: Collection[str]) -> str:
    stem = re.sub(r"\W+", "_", path.name.split(".")[0] or path.name, flags=re.ASCII).strip("_") or "path"
    return next(name for name in numbered(stem, "_") if name not in taken and name != "output")


def _undeclared(path: Path) -> tuple[Kind, Path]:
    if os.path.exists(path):
        return "existing", path
    parent = next(folder for folder in path.parents if os.path.isdir(folder))
    if not is_system(parent) and files_of_prefix(path):
        return "prefix", parent
    # Where the program could not create it, it is someone else's path, such as a stale default in a config.
    is_usable = not is_system(parent) and str(parent) != "/home" and os.access(parent, os.W_OK)
    return ("missing", parent) if is_usable else ("absent", path)
