"""The temporary folders by which nodes show what they can see, and in which the job leaves its answers."""

from __future__ import annotations

import contextlib
import getpass
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runpack.base.disk import delete
from runpack.bundle import owner
from runpack.runs.home import Home

_PREFIX = ".runpack-doctor"
_SCRATCH_VARIABLES = ("SCRATCH", "PSCRATCH", "SCRATCHDIR", "SCRATCH_DIR", "WORK")
_SCRATCH_FOLDERS = ("/scratch", "/scratch/users", "/lustre/scratch", "/gpfs/scratch")


@dataclass(frozen=True)
class Place:
    name: str  # store, runs, home, or scratch with a number
    path: Path
    folder: Path | None  # the temporary one inside it; None if that could not be made
    problem: str = ""


@contextlib.contextmanager
def marked(home: Home, token: str) -> Iterator[dict[str, Place]]:
    paths = {"store": home.store.root, "runs": home.runs}
    paths |= {f"scratch{number}": path for number, path in enumerate(_scratch_folders())} | {"home": Path.home()}
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(_marked(name, path, token)) for name, path in paths.items()}


@contextlib.contextmanager
def _marked(name: str, path: Path, token: str) -> Iterator[Place]:
    made = [folder for folder in (path, *path.parents) if not os.path.lexists(folder)]
    folder = path / f"{_PREFIX}.{owner.tag()}"
    try:
        try:
            folder.mkdir(0o700, parents=True)
            (folder / "token").write_text(token)
        except OSError as error:
            place = Place(name, path, None, error.strerror or str(error))
        else:
            place = Place(name, path, folder)
            _remove_abandoned(path)
        yield place
    finally:
        with contextlib.suppress(OSError):
            delete(folder)
            for new in made:
                new.rmdir()


def _remove_abandoned(path: Path) -> None:
    for folder in path.glob(f"{_PREFIX}.*"):
        with contextlib.suppress(OSError):
            if folder.lstat().st_uid == os.getuid() and owner.is_abandoned(folder):
                delete(folder)


def _scratch_folders() -> list[Path]:
    """The user's own, as a folder that all can write would mix their stores."""
    named = [os.environ.get(name, "") for name in _SCRATCH_VARIABLES]
    with contextlib.suppress(KeyError, OSError):
        named += [f"{folder}/{getpass.getuser()}" for folder in _SCRATCH_FOLDERS]
    paths = (Path(os.path.normpath(text)) for text in named if text.startswith("/") and os.path.isdir(text))
    return list(dict.fromkeys(path for path in paths if path.stat().st_uid == os.getuid()))
