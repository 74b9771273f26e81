"""`runpack rm`: deletes a run, or has the store forget a bundle."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from runpack.base.disk import delete
from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.walk import Tree
from runpack.bundle import pins
from runpack.bundle.bundle import open_bundle
from runpack.bundle.path_kinds import kind_of
from runpack.bundle.store import Store
from runpack.job.observe import Observer
from runpack.reproduction import experiment
from runpack.runs import catalog, writers
from runpack.runs.catalog import Run
from runpack.runs.files import Files
from runpack.runs.folder import RunFolder
from runpack.runs.home import Home
from runpack.runs.record import LIVE_STATES, Binding


def removable(references: Sequence[str], home: Home, force: bool = False) -> list[Run | str]:
    """The runs and the ids of stored bundles, in an order in which they can go.

    With `force`, a run can go although one that has ended read its outputs or continued from it.
    """
    runs: dict[Path, Run] = {}
    bundles = []
    for reference in references:
        if run := experiment.named_run(reference, home):
            runs[run.folder.path.resolve()] = run
        else:
            bundles.append(_stored_id(reference, home.store))
    staying = [run for run in _readable_runs(home) if run.folder.path.resolve() not in runs] if runs else []
    for folder, run in runs.items():
        _check_idle(run)
        others = [other.folder.path.resolve() for other in staying]
        _check_holds_no_other(run, folder, [*others, *(set(_runs_inside(run, folder)) - runs.keys())], home)
        _check_unneeded(run, folder, staying, force)
    return [*(runs[folder] for folder in sorted(runs, reverse=True)), *dict.fromkeys(bundles)]  # inner folders first


def _stored_id(reference: str, store: Store) -> str:
    if (bundle_id := open_bundle(reference, store).id) not in store.bundle_ids():
        raise RunpackError(f"{reference} is not in the store {store.root}", "To delete the file itself, use rm.")
    return bundle_id


def _check_idle(run: Run) -> None:
    observer, name = Observer(), run.record.id
    if run.record.point_index is not None:
        raise RunpackError(f"{name} is a point of a sweep", f"Remove the whole: runpack rm {run.record.whole_id}")
    if (state := observer.refresh(run).record.state) in LIVE_STATES:
        raise RunpackError(f"run {name} is still {state}", f"Stop it first: runpack cancel {name}")


def _check_holds_no_other(run: Run, folder: Path, others: Sequence[Path], home: Home) -> None:
    for other in others:
        if is_within(other, folder):
            raise RunpackError(
                f"the folder of run {run.record.id} holds another run, in {other}",
                f"Move that one elsewhere, or remove both: runpack rm {other} {folder}",
            )
    if is_within(home.store.root.resolve(), folder):
        raise RunpackError(f"the folder of run {run.record.id} holds the store {home.store.root}", "Move the store.")


def _runs_inside(run: Run, folder: Path) -> Iterator[Path]:
    """Also those that are listed nowhere. One in work/ came with the frozen code."""
    own = {RunFolder(folder).point(index).path for index in range(run.record.points)} | {folder}
    copied = [str(RunFolder(path).work.relative_to(folder)) for path in own]
    for found in Tree(str(folder), left_out=set(copied)).walk(follow_links=False):
        inner = RunFolder(Path(found.location))
        if found.is_folder and inner.path not in own and os.path.isfile(inner.record) and os.path.isdir(inner.private):
            yield inner.path


def _check_unneeded(run: Run, folder: Path, staying: Sequence[Run], force: bool) -> None:
    name, observer = run.record.id, Observer()
    users = [other for other in staying if _uses(other, run, folder)]
    for other in users:
        if observer.refresh(other).record.state in LIVE_STATES:
            raise RunpackError(f"run {other.record.id} has not ended, and needs the outputs of {name}", "Wait for it.")
        for binding in _bindings(other):
            if kind_of(binding).is_per_run and not binding.read_only and _lies_in(binding.source, folder):
                raise RunpackError(
                    f"the folder of run {name} holds the output of run {other.record.id}, in {binding.source}",
                    f"Remove both: runpack rm {other.record.id} {name}",
                )
    if users and not force:
        ids = " ".join(other.record.id for other in users)
        raise RunpackError(
            f"other runs read the outputs of {name} or continued from it, and could not be repeated without it: {ids}",
            f"Remove them too, with `runpack rm {name} {ids}`, or remove it all the same with --force.",
        )


def _uses(other: Run, run: Run, folder: Path) -> bool:
    record = other.record
    sources = [*(binding.source for binding in _bindings(other)), *record.flags.paths.values()]
    is_child = (record.parent or "").partition(".")[0] == run.record.id
    return is_child or any(_lies_in(source, folder) for source in (*sources, *_folders_read(other)))


def _folders_read(run: Run) -> set[str]:
    """By the watcher's notes."""
    with contextlib.suppress(RunpackError, OSError):
        if files := Files.saved((run.folder.point(0) if run.record.points else run.folder).files):
            read = (entry for entry in files.entries if entry.is_input and (entry.files or not entry.is_folder))
            return {files.on_host(e.path if e.files else os.path.dirname(e.path)) for e in read}
    return set()


def _bindings(run: Run) -> Sequence[Binding]:
    """A sweep's are in the records of its points, which share all but their own outputs."""
    with contextlib.suppress(RunpackError, OSError):
        return (catalog.load(run.folder.point(0)) if run.record.points else run).record.bindings
    return ()


def _lies_in(path: str, folder: Path) -> bool:
    return is_within(os.path.realpath(path), folder)


def remove_run(run: Run, home: Home) -> None:
    """The record goes last, so that a removal that was cut short can be repeated."""
    folder = run.folder
    for entry in folder.path.iterdir():
        if entry != folder.record:
            delete(entry)
    folder.record.unlink()
    folder.path.rmdir()
    with contextlib.suppress(PermissionError):
        pins.remove(home.store, folder.path)
    for link in home.runs.glob("[0-9a-f]*"):
        if link.is_symlink() and os.path.realpath(link) == os.path.realpath(folder.path):
            link.unlink()
    writers.forget(home.writers, lambda run_id: run_id.partition(".")[0] == run.record.id)


def forget(bundle_id: str, home: Home) -> list[str]:
    """Returns the runs for whose sake the bundle stays."""
    home.store.forgotten_mark(bundle_id).touch()
    return [run.record.id for run in _readable_runs(home) if run.record.bundle == bundle_id]


def _readable_runs(home: Home) -> Iterator[Run]:
    with contextlib.suppress(PermissionError):
        for folder in home.run_folders():
            with contextlib.suppress(RunpackError, OSError):
                yield catalog.load(folder)
