"""`runpack resume`: starts a run again in its own folder, with what it has done so far."""

from __future__ import annotations

import os
import time
from dataclasses import replace
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter, counted
from runpack.bundle import pins
from runpack.bundle.bundle import Bundle, open_bundle
from runpack.bundle.store import Store
from runpack.job import here, run_files, secrets, start, used_inputs
from runpack.job.flags import repeated_resources
from runpack.job.follow import Echo
from runpack.job.latest import drift_warnings
from runpack.job.observe import Observer, scheduler_of
from runpack.job.plan.shape import require_step
from runpack.job.prepare import Prepared, prepare
from runpack.job.sites import find_home
from runpack.job.work_changes import FrozenWork
from runpack.recipe.resources import Resources
from runpack.runs import catalog, events, network
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.home import Home
from runpack.runs.record import LIVE_STATES, Flags, Record
from runpack.runs.results.span import Span
from runpack.schedulers.queue import Unanswered
from runpack.schedulers.variables import inherited

_TURN_SECONDS = 30


def resume(
    run: Run,
    *,
    changes: Resources | None = None,
    site: str | None = None,
    force: bool = False,
    step: str | None = None,
    echo: Echo | None = None,
    reporter: Reporter | None = None,
) -> Run:
    """Finished steps and points are skipped, unless `force` repeats them all, or `step` those from it on."""
    reporter = reporter or Reporter()
    whole, parts = _due(run, force or bool(step))
    record = whole.record
    home = _home(record, site)
    bundle = open_bundle(record.bundle, home.store)
    start.admit(bundle, reporter)
    names = [known.name for known in bundle.recipe.steps]
    if step:
        require_step(step, names)

    first = next(iter(parts.values()))
    flags = _flags(whole, changes or Resources(), home, has_started=all(p.folder.work.exists() for p in parts.values()))
    prepared = prepare(
        bundle, home, flags, run_dir=whole.folder.path, run_id=record.id, globs=first.record.globs, reporter=reporter
    )
    start.claim_outputs(prepared)
    _take_turn(first.folder)
    frozen = FrozenWork(bundle)
    parts = {index: _with_work_checked(part, frozen, reporter) for index, part in parts.items()}
    parts = _with_data_checked(parts, bundle, reporter)
    if not (bundle.recipe.script or home.site.setup) and (lost := network.not_in(first.record, inherited())):
        reporter.warn(
            f"the last attempt had {', '.join(lost)}, and this shell does not. Unless the node's nccl.conf has "
            "the same, the run goes on without. A site's `env` holds for every shell."
        )
    prepared = _continuing(prepared, whole, parts)
    pins.add(home.store, whole.folder.path)
    run_files.write(prepared, only=list(parts))
    for part in parts.values():
        if step or (force and part.record.state == "completed"):
            for name in names[names.index(step) if step else 0 :]:
                (part.folder.finished_steps / name).unlink(missing_ok=True)
        events.append(part.folder, "resumed")
    if not prepared.request.scheduler.is_batch:
        here.run_points(prepared, list(parts), echo, reporter)
    else:
        try:
            start.submit(prepared, list(parts), reporter)
        except RunpackError as error:
            for part in () if isinstance(error, Unanswered) else parts.values():
                events.append(part.folder, "refused")
                # Or its results would be taken again, from files that may have been edited since.
                replace(part, record=part.record.model_copy(update={"events_seen": events.size(part.folder)})).save()
            raise
    return Observer(ask_queue=False).refresh(catalog.load(run.folder))


def _due(run: Run, repeat: bool) -> tuple[Run, dict[int, Run]]:
    """The run or sweep, and those of its points that are to start again."""
    observer, point = Observer(), run.record.point_index
    if run.record.points:
        whole, points = observer.refresh_sweep(run)
        parts = dict(enumerate(points))
    else:
        parts = {point or 0: observer.refresh(run)}
        whole = parts[0] if point is None else catalog.load(run.whole_folder)
    idle = {index: part for index, part in parts.items() if part.record.state not in LIVE_STATES}
    due = {index: part for index, part in idle.items() if repeat or part.record.state != "completed"}
    if not due and len(idle) < len(parts):
        raise RunpackError(
            f"run {run.record.id} has not ended", f"To stop it first: runpack cancel {run.record.whole_id}"
        )
    if not due:
        raise RunpackError(
            f"run {run.record.id} has completed", "If the program stopped itself on a time budget, add --force."
        )
    return whole, due


def _home(record: Record, site: str | None) -> Home:
    """The recorded site, with the store and the runs where they are now."""
    here = find_home(site)
    stores = (Store(Path(record.store)), here.store)
    if not (store := next((store for store in stores if store.manifest_path(record.bundle).exists()), None)):
        raise RunpackError(
            f"the bundle of run {record.id}, {record.bundle[:12]}, is not in the store {here.store.root}",
            "If the store was moved, say where with RUNPACK_HOME or --site. "
            "If you have the bundle's file, this puts it back: runpack verify FILE --restore",
        )
    chosen = here.site if site else record.site
    runs = chosen.runs if chosen.runs and os.path.isdir(chosen.runs) else here.site.runs
    return Home(chosen.model_copy(update={"store": str(store.root), "runs": runs}))


def _with_work_checked(run: Run, frozen: FrozenWork, reporter: Reporter) -> Run:
    if not run.folder.work.exists():
        return run
    name, restored = run.record.id, frozen.put_back(run)
    if restored:
        reporter.note(f"Put back {counted(len(restored), 'frozen file')} that had vanished from work/ of run {name}.")
    for path in (path for path, was_changed in restored.items() if was_changed):
        reporter.warn(f"run {name} had changed work/{path}, and that is lost: the file is the bundle's again.")
    if (edits := frozen.edits_to_run(run)).count:
        reporter.warn("\n  ".join([f"run {name} goes on with edited code, and its record says so:", *edits.lines()]))
    return replace(run, record=run.record.model_copy(update={"code_changes": edits}))


def _with_data_checked(parts: dict[int, Run], bundle: Bundle, reporter: Reporter) -> dict[int, Run]:
    """The points of a sweep share their data, so one look serves them all."""
    first = next(iter(parts.values()))
    found = used_inputs.rechecked(first, bundle, Span.of(first).until_now(), reporter)
    checked = {
        index: replace(part, record=part.record.model_copy(update={"inputs": found})) for index, part in parts.items()
    }
    for warning in drift_warnings(next(iter(checked.values())).record):
        reporter.warn(warning)
    return checked


def _flags(run: Run, changes: Resources, home: Home, has_started: bool) -> Flags:
    record, old = run.record, run.record.flags
    return old.model_copy(
        update={
            "resources": repeated_resources(old.resources, record.shape, changes),
            "env": old.env | secrets.find(record.secrets, home.site, {}),
            "local": scheduler_of(run).is_one_machine,
            "from_run": None if has_started else old.from_run,
            "also_from": () if has_started else old.also_from,
            "after": () if has_started else old.after,
        }
    )


def _continuing(prepared: Prepared, whole: Run, parts: dict[int, Run]) -> Prepared:
    def continued(fresh: Run, earlier: Run) -> Run:
        renewed = (
            "executor",
            "submitter",
            "runtime",
            "flags",
            "site",
            "store",
            "folder",
            "bindings",
            "runpack_version",
        )
        changes = {key: getattr(fresh.record, key) for key in renewed}
        has_masked = earlier.record.masks_secrets or not (earlier.record.attempts or earlier.record.points)
        changes["masks_secrets"] = fresh.record.masks_secrets and has_masked
        return replace(fresh, record=earlier.record.model_copy(update=changes))

    plans = [(continued(run, parts.get(index, whole)), plan) for index, (run, plan) in enumerate(prepared.plans)]
    return replace(prepared, run=continued(prepared.run, whole), plans=plans)


def _take_turn(folder: RunFolder) -> None:
    """Of two resumes at the same moment, only one may queue a job."""
    turn = Path(f"{folder.events}.resume-{events.size(folder)}")
    try:
        turn.touch(exist_ok=False)
    except FileExistsError:
        if time.time() - os.path.getmtime(turn) < _TURN_SECONDS:
            raise RunpackError("another resume of this run has just begun", "See `runpack status`.") from None
