"""`runpack rm` and `runpack gc`."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runpack.bundle import leases, pins
from runpack.bundle.bundle import forgotten_mark, manifests_folder, open_bundle, stored_ids
from runpack.bundle.store import Store
from runpack.capture.fingerprint import CACHE_TOPIC
from runpack.capture.walk import Tree
from runpack.errors import RunpackError
from runpack.files import is_within
from runpack.home import Home
from runpack.runs import catalog
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.record import LIVE_STATES
from runpack.workflows import experiment
from runpack.workflows.observe import Observer

_CACHE_SECONDS = 90 * 86400
_WRITE_SECONDS = 3600  # no write of one small file takes this long


@dataclass(frozen=True)
class Garbage:
    unneeded: list[Path] = field(default_factory=list)  # manifests first, so that none outlives its blobs
    leftovers: list[Path] = field(default_factory=list)  # of killed commands, and old caches
    idle_bundles: list[str] = field(default_factory=list)  # stored, though no run uses them
    obstacle: str | None = None  # why no blob can go just now

    @property
    def size(self) -> int:
        return sum(map(size_of, [*self.unneeded, *self.leftovers]))


def size_of(path: Path) -> int:
    return sum(found.status.st_size for found in Tree(str(path)).walk(follow_links=False) if not found.is_folder)


def removable(reference: str, home: Home) -> Run | str:
    """A run that nothing waits for, or the id of a stored bundle."""
    if not experiment.names_run(reference, home):
        return _stored_id(reference, home.store)
    run = catalog.find(reference, home.runs)
    _check_idle(run, home)
    return run


def _stored_id(reference: str, store: Store) -> str:
    if (bundle_id := open_bundle(reference, store).id) not in stored_ids(store):
        raise RunpackError(f"{reference} is not in the store {store.root}", "To delete the file itself, use rm.")
    return bundle_id


def _check_idle(run: Run, home: Home) -> None:
    observer, name = Observer(), run.record.id
    if run.record.point_index is not None:
        raise RunpackError(f"{name} is a point of a sweep", f"Remove the whole: runpack rm {run.record.whole_id}")
    if run.record.state in LIVE_STATES and (state := observer.refresh(run).record.state) in LIVE_STATES:
        raise RunpackError(f"run {name} is still {state}", f"Stop it first: runpack cancel {name}")
    folder = os.path.realpath(run.folder.path)
    for other in _readable_runs(home):
        record = other.record
        sources = [*(binding.source for binding in record.bindings), *record.flags.paths.values()]
        uses = (record.parent or "").partition(".")[0] == name or any(
            is_within(os.path.realpath(s), folder) for s in sources
        )
        if uses and record.id != name and observer.refresh(other).record.state in LIVE_STATES:
            raise RunpackError(f"run {record.id} has not ended, and needs the outputs of {name}", "Wait for it.")


def remove_run(run: Run, home: Home) -> None:
    """The record goes last, so that a removal that was cut short can be repeated."""
    folder = run.folder
    for entry in folder.path.iterdir():
        if entry != folder.record:
            _delete(entry)
    folder.record.unlink()
    folder.path.rmdir()
    for link in home.runs.glob("[0-9a-f]*"):
        if link.is_symlink() and os.path.realpath(link) == os.path.realpath(folder.path):
            link.unlink()


def forget(bundle_id: str, home: Home) -> list[str]:
    """Returns the runs for whose sake the bundle stays."""
    forgotten_mark(bundle_id, home.store).touch()
    return [run.record.id for run in _readable_runs(home) if run.record.bundle == bundle_id]


def find_garbage(home: Home) -> Garbage:
    store = home.store
    leftovers = list(_leftovers(store))
    try:
        runs = [catalog.load(folder).record for folder in _run_folders(home)]
        used = {record.bundle for record in runs}
        stored = stored_ids(store)
        kept = {found for found in stored if found in used or not forgotten_mark(found, store).exists()}
        needed = {blob.sha256 for found in kept for blob in open_bundle(found, store).manifest.members.values()}
    except (RunpackError, OSError) as error:
        return Garbage(leftovers=leftovers, obstacle=f"what is still needed cannot be told, since {error}")
    needed |= {known.fingerprint.listing.sha256 for run in runs for known in run.inputs.values() if known.fingerprint}
    dropped = [found for found in stored if found not in kept]
    unneeded = [manifests_folder(store) / f"{found}.json" for found in dropped]
    unneeded += [forgotten_mark(found, store) for found in dropped]
    unneeded += [blob for blob in sorted(store.root.glob("blobs/sha256/*")) if blob.name not in needed]
    unneeded += [copy for copy in sorted(store.root.glob("converted/*")) if copy.stem not in needed]
    return Garbage(unneeded, leftovers, sorted(kept - used))


def collect_garbage(home: Home, shown: Garbage) -> tuple[int, str | None]:
    """Remove what was shown and is still garbage. Returns the bytes freed, and why some had to stay."""
    store = home.store
    leftovers = set(shown.leftovers).intersection(_leftovers(store))
    freed = sum(map(size_of, leftovers))
    for path in leftovers:
        _delete(path)
    with store.scratch() as trash:
        with leases.collecting(store) as is_free:
            deadline = time.time() + leases.LIFETIME / 2  # if this process is suspended, others stop waiting for it
            now = find_garbage(home) if is_free else Garbage(obstacle="another runpack command is using the store")
            # Only renames, since builds and runs wait meanwhile.
            for path in _agreed(now.unneeded, shown.unneeded):
                if time.time() < deadline:
                    with contextlib.suppress(FileNotFoundError):  # another gc was first
                        path.rename(trash / path.name)
        return freed + size_of(trash), now.obstacle


def _agreed(now: Sequence[Path], shown: Sequence[Path]) -> list[Path]:
    """Nothing, if a bundle was forgotten in between: its manifest would outlive some of its blobs."""
    seen = set(shown)
    is_safe = all(path in seen for path in now if path.suffix == ".json")
    return [path for path in now if path in seen] if is_safe else []


def _run_folders(home: Home) -> list[RunFolder]:
    pinned = (RunFolder(pin.readlink()) for pin in pins.listed(home.store))
    whole = {*catalog.folders(home.runs), *(folder for folder in pinned if folder.record.is_file())}
    return sorted(whole, key=lambda folder: folder.path)


def _readable_runs(home: Home) -> Iterator[Run]:
    with contextlib.suppress(PermissionError):
        for folder in _run_folders(home):
            with contextlib.suppress(RunpackError, OSError):
                yield catalog.load(folder)


def _leftovers(store: Store) -> Iterator[Path]:
    yield from store.abandoned_scratch()
    ages = {"bundles/.*.partial": _WRITE_SECONDS, "cache/*/.*.partial": _WRITE_SECONDS}
    for pattern, seconds in (ages | {f"cache/{CACHE_TOPIC}/[0-9a-f]*": _CACHE_SECONDS}).items():
        for path in store.root.glob(pattern):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > seconds:
                    yield path
    # A run's folder may only be out of reach, as on a file system that this node has not mounted.
    yield from (pin for pin in pins.listed(store) if _is_deleted(pin.readlink()))


def _is_deleted(folder: Path) -> bool:
    return os.access(folder.parent, os.R_OK | os.X_OK) and not os.path.lexists(folder)


def _delete(path: Path) -> None:
    """A program may have left folders that are read-only, and links that lead anywhere."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    with contextlib.suppress(FileNotFoundError):  # another gc was first
        path.chmod(stat.S_IRWXU)
        for found in Tree(str(path)).walk(follow_links=False):
            if found.is_folder and ~found.status.st_mode & stat.S_IRWXU:
                os.chmod(found.location, stat.S_IRWXU)
        shutil.rmtree(path)
