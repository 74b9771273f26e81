"""The host's data as a plain job sees it: home and the data file systems, each at its own path."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from runpack.agent.environment import NODE_CACHES
from runpack.base.files import is_within
from runpack.base.regex import Regex
from runpack.bundle.image import Image
from runpack.paths.aliases import network_mounts
from runpack.paths.classify import PRIVATE_FOLDERS, is_mountable, is_system, outermost

_SOFTWARE = Regex(r"/(s?bin|lib(32|64|x32)?|boot|dev|etc|proc|run|runpack|sys|tmp|usr|var|lost\+found|\..*)", re.S)
_LEADS_TO_DATA = Regex(
    r"(?!PYTHON|RUNPACK)\w*(CACHE|DATA)\w*|(HF|TORCH|KERAS|XDG_CONFIG|XDG_STATE)_HOME|(WANDB|MLFLOW|COMET|MPL)\w*DIR"
)
SETS_THREADS = Regex(r"(OMP|MKL|OPENBLAS|NUMEXPR|NUMBA|RAYON|POLARS)_(NUM|MAX)_THREADS")
_MOST_NEIGHBOURS = 100


@dataclass(frozen=True, eq=False)
class HostData:
    """What a run that is not isolated sees of the host, as it was found at the submission."""

    folders: tuple[str, ...]
    # Folders in which a mount point is missing and cannot be made. Each is rebuilt from its entries among `folders`.
    rebuilt: tuple[str, ...]
    real: Mapping[str, str]  # where the folders and the mount points lead, if through a symlink

    def shows(self, path: str) -> bool:
        around = [folder for folder in (*self.folders, *self.rebuilt) if is_within(path, folder)]
        return bool(around) and max(around, key=len) not in self.rebuilt

    def places_of(self, target: str) -> list[str]:
        """Where to mount what belongs at `target`: where its links lead, and under each folder's name for that."""
        linked = [name for name in self.real if is_within(target, name)]
        name = max(linked, key=len, default="")
        real = self.real.get(name, "") + target[len(name) :]
        aliases = ((folder, self.real[folder]) for folder in self.folders if folder in self.real)
        return [real, *(folder + real[len(top) :] for folder, top in aliases if is_within(real, top))]


def survey(image: Image, home: str, points: Sequence[str], used: Iterable[str]) -> HostData:
    """`points` are the outermost places where something else is mounted, and `used` the paths that the run names."""
    tops = (entry.path for entry in os.scandir("/") if not _SOFTWARE.fullmatch(entry.path))
    folders = [folder for folder in (*tops, *network_mounts()) if folder not in image.own_folders]
    names = [name for path in (home, *points, *used) for name in (path, os.path.realpath(path))]
    folders += [*_temporary_holders(names), home, os.path.realpath(home)]
    folders = sorted(outermost(filter(_can_be_shown, folders)))

    real = {point: os.path.realpath(point) for point in points if any(is_within(point, top) for top in folders)}
    blocked = (_blocking_folder(point) for point in real.values())
    rebuilt = sorted({folder for folder in blocked if folder and any(is_within(folder, top) for top in folders)})
    folders = [folder for folder in folders if folder not in rebuilt]
    folders += [entry for folder in rebuilt for entry in _neighbours(folder) if entry not in rebuilt]
    real |= {folder: os.path.realpath(folder) for folder in folders}
    return HostData(tuple(folders), tuple(rebuilt), {name: to for name, to in real.items() if name != to})


def shell_variables(shell: Mapping[str, str], host: HostData) -> dict[str, str]:
    """Those that tell a library where its data lies here, as HF_HOME does, or how many threads to use."""
    named = {name: value for name, value in shell.items() if _LEADS_TO_DATA.fullmatch(name) and name not in NODE_CACHES}
    paths = {name: os.path.expanduser(value) for name, value in sorted(named.items()) if ":" not in value}
    threads = {name: value for name, value in sorted(shell.items()) if SETS_THREADS.fullmatch(name)}
    return {name: path for name, path in paths.items() if name.isascii() and host.shows(path)} | threads


def _can_be_shown(folder: str) -> bool:
    is_data = folder.count("/") == 1 or is_mountable(Path(folder))
    return is_data and folder not in ("/", *PRIVATE_FOLDERS) and os.path.isdir(folder) and os.access(folder, os.X_OK)


def _temporary_holders(paths: Iterable[str]) -> Iterator[str]:
    """A job's /tmp is private, apart from the folders there in which the user works."""
    for path in paths:
        for folder in (folder for folder in PRIVATE_FOLDERS if is_within(path, folder) and path != folder):
            yield f"{folder}/{path[len(folder) + 1 :].partition('/')[0]}"


def _blocking_folder(point: str) -> str | None:
    nearest = next(str(place) for place in (Path(point), *Path(point).parents) if os.path.exists(place))
    return None if nearest == point or is_system(nearest) or os.access(nearest, os.W_OK) else nearest


def _neighbours(folder: str) -> list[str]:
    """Its folders that the user can enter. Of very many, such as everyone's below /scratch, the user's own first."""
    entries = [f"{folder}/{name}" for name in sorted(os.listdir(folder))] if os.access(folder, os.R_OK) else []
    return sorted(filter(_can_be_shown, entries), key=lambda entry: not os.access(entry, os.W_OK))[:_MOST_NEIGHBOURS]
