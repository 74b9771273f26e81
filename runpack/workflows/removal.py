"""`runpack rm`: deletes a run, or has the store forget a bundle."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from runpack.bundle.bundle import open_bundle
from runpack.bundle.store import Store
from runpack.errors import RunpackError
from runpack.files import is_within
from runpack.home import Home
from runpack.runs import catalog
from runpack.runs.catalog import Run
from runpack.runs.record import LIVE_STATES
from runpack.workflows import experiment
from runpack.workflows.disk import delete
from runpack.workflows.observe import Observer


def removable(reference: str, home: Home) -> Run | str:
    """A run that nothing waits for, or the id of a stored bundle."""
    if not experiment.names_run(reference, home):
        return _stored_id(reference, home.store)
    run = catalog.find(reference, home.runs)
    _check_idle(run, home)
    return run


def _stored_id(reference: str, store: Store) -> str:
    if (bundle_id := open_bundle(reference, store).id) not in store.bundle_ids():
        raise RunpackError(f"{reference} is not in the store {store.root}", "To delete the file itself, use rm.")
    return bundle_id


def _check_idle(run: Run, home: Home) -> None:
    observer, name = Observer(), run.record.id
    if run.record.point_index is not None:
        raise RunpackError(f"{name} is a point of a sweep", f"Remove the whole: runpack rm {run.record.whole_id}")
    if (state := observer.refresh(run).record.state) in LIVE_STATES:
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
            delete(entry)
    folder.record.unlink()
    folder.path.rmdir()
    for link in home.runs.glob("[0-9a-f]*"):
        if link.is_symlink() and os.path.realpath(link) == os.path.realpath(folder.path):
            link.unlink()


def forget(bundle_id: str, home: Home) -> list[str]:
    """Returns the runs for whose sake the bundle stays."""
    home.store.forgotten_mark(bundle_id).touch()
    return [run.record.id for run in _readable_runs(home) if run.record.bundle == bundle_id]


def _readable_runs(home: Home) -> Iterator[Run]:
    with contextlib.suppress(PermissionError):
        for folder in home.run_folders():
            with contextlib.suppress(RunpackError, OSError):
                yield catalog.load(folder)
