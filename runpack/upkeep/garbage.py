"""`runpack gc`: frees what no stored bundle and no run needs."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runpack.base.disk import delete, size_of
from runpack.base.errors import RunpackError
from runpack.bundle import leases, pins
from runpack.bundle.bundle import open_bundle
from runpack.bundle.store import STALE, Store
from runpack.paths.fingerprint import CACHE_TOPIC
from runpack.runs import catalog, writers
from runpack.runs.home import Home
from runpack.runs.record import LIVE_STATES
from runpack.runtimes import copies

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


def find_garbage(home: Home) -> Garbage:
    store = home.store
    leftovers = list(_leftovers(store))
    try:
        whole = list(map(catalog.load, home.run_folders()))
        # Only a point that had to wait for its input has listings that its sweep does not know of.
        runs = [part.record for run in whole for part in (run, *(run.points() if run.record.flags.after else ()))]
        unseen = {pin: folder for pin, folder in pins.targets(store).items() if _is_out_of_reach(folder)}
        held = {digest for pin, folder in unseen.items() for digest in _held_by_run(store, pin, folder)}
        stored = store.bundle_ids()
        used = {record.bundle for record in runs} | held
        kept = {found for found in stored if found in used or not store.forgotten_mark(found).exists()}
        needed = held | {digest for found in kept for digest in _held_by_bundle(store, found)}
    except (RunpackError, OSError) as error:
        return Garbage(leftovers=leftovers, obstacle=f"what is still needed cannot be told, since {error}")
    needed |= {known.fingerprint.listing.sha256 for run in runs for known in run.inputs.values() if known.fingerprint}
    dropped = [found for found in stored if found not in kept]
    unneeded = [store.manifest_path(found) for found in dropped]
    unneeded += [store.forgotten_mark(found) for found in dropped]
    # What was replaced may still be mounted by a job.
    is_quiet = not unseen and not any(run.record.state in LIVE_STATES for run in whole)
    by_hash = ("blobs/sha256/*", "converted/*", f"runpack-unpacked-{os.getuid()}/*.*")
    for path in sorted(path for pattern in by_hash for path in store.root.glob(pattern)):
        if path.name.partition(".")[0] not in needed or (is_quiet and path.suffix == STALE):
            unneeded.append(path)
    unneeded += store.root.glob(f"agents/*{STALE}") if is_quiet else ()
    return Garbage(unneeded, leftovers, sorted(kept - used))


def collect_garbage(home: Home, shown: Garbage) -> tuple[int, str | None]:
    """Remove what was shown and is still garbage. Returns the bytes freed, and why some had to stay."""
    store = home.store
    leftovers = set(shown.leftovers).intersection(_leftovers(store))
    freed = sum(map(size_of, leftovers))
    for path in leftovers:
        delete(path)
        _drop_notes_on(path, store)
    with store.scratch() as trash:
        with leases.collecting(store) as is_free:
            deadline = time.time() + leases.LIFETIME / 2  # if this process is suspended, others stop waiting for it
            now = find_garbage(home) if is_free else Garbage(obstacle="another runpack command is using the store")
            # Only renames, since builds and runs wait meanwhile.
            for path in _agreed(now.unneeded, shown.unneeded):
                if time.time() < deadline:
                    # Another gc may have been first, and another user's folder cannot be moved.
                    with contextlib.suppress(FileNotFoundError, PermissionError):
                        path.rename(trash / path.name)
                        _drop_notes_on(path, store)
        return freed + size_of(trash), now.obstacle


def drop_stale_claims(home: Home) -> None:
    """Forget which files the runs wrote whose folders were deleted by hand."""
    writers.forget(home.writers, lambda run_id: not catalog.by_id(run_id, home.runs))


def _held_by_bundle(store: Store, bundle_id: str) -> list[str]:
    if not os.access(store.manifest_path(bundle_id), os.R_OK):
        return store.hold_path(bundle_id).read_text().split()
    return [blob.sha256 for blob in open_bundle(bundle_id, store).manifest.members.values()]


def _held_by_run(store: Store, pin: Path, folder: Path) -> list[str]:
    try:
        return store.hold_path(pin.name).read_text().split()
    except OSError:
        raise RunpackError(f"the run in {folder} is out of reach", f"If it is gone, delete {pin}") from None


def _drop_notes_on(removed: Path, store: Store) -> None:
    if removed.parent.name == "converted":
        copies.seal_path(store, removed).unlink(missing_ok=True)
    elif removed.parent.name in ("bundles", "pins"):
        store.hold_path(removed.stem).unlink(missing_ok=True)


def _agreed(now: Sequence[Path], shown: Sequence[Path]) -> list[Path]:
    """Nothing, if a bundle was forgotten in between: its manifest would outlive some of its blobs."""
    seen = set(shown)
    is_safe = all(path in seen for path in now if path.suffix == ".json")
    return [path for path in now if path in seen] if is_safe else []


def _leftovers(store: Store) -> Iterator[Path]:
    yield from store.abandoned_scratch()
    ages = {f"{folder}/.*.partial": _WRITE_SECONDS for folder in ("bundles", "holds", "seals", "cache/*")}
    ages |= {f"cache/{store.memos(topic).name}/[0-9a-f]*": _CACHE_SECONDS for topic in (CACHE_TOPIC, "seals")}
    for pattern, seconds in ages.items():
        for path in store.root.glob(pattern):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > seconds:
                    yield path
    # A run's folder may only be out of reach, as on a file system that this node has not mounted.
    yield from (pin for pin, folder in pins.targets(store).items() if _is_deleted(folder))


def _is_out_of_reach(folder: Path) -> bool:
    """Whether a run may be there, though its record cannot be seen: it is private, or its disk is not mounted."""
    return not (os.access(folder, os.X_OK) or _is_deleted(folder))


def _is_deleted(folder: Path) -> bool:
    return os.access(folder.parent, os.R_OK | os.X_OK) and not os.path.lexists(folder)
