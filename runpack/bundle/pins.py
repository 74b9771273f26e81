"""The store's links to the runs that use it, by which `gc` finds those in any site's runs folder."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from runpack.bundle.store import Store


def add(store: Store, run_folder: Path, needed: Iterable[str] = ()) -> None:
    """`needed` are the id of the run's bundle and the digests of its listings."""
    pin = _pin(store, run_folder)
    if needed := list(needed):
        store.hold(pin.name, needed)
    pin.parent.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        pin.symlink_to(run_folder)


def remove(store: Store, run_folder: Path) -> None:
    pin = _pin(store, run_folder)
    pin.unlink(missing_ok=True)
    store.hold_path(pin.name).unlink(missing_ok=True)


def has(store: Store, run_folder: Path) -> bool:
    return _pin(store, run_folder).is_symlink()


def targets(store: Store) -> dict[Path, Path]:
    """Each pin's run folder. A pin that another command removes meanwhile is left out."""
    found, folder = {}, store.root / "pins"
    for pin in sorted(folder.iterdir()) if folder.is_dir() else ():
        with contextlib.suppress(FileNotFoundError):
            found[pin] = pin.readlink()
    return found


def _pin(store: Store, run_folder: Path) -> Path:
    return store.root / "pins" / hashlib.sha256(os.fsencode(os.path.realpath(run_folder))).hexdigest()[:32]
