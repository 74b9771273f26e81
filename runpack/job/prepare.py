"""Turns a bundle, a site and flags into plans, and refuses whatever would only fail after the queue."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from runpack import __version__
from runpack.agent.masking import can_mask
from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle
from runpack.bundle.paths import HostPath
from runpack.job import agent_copy, parent_code, preflight, secrets
from runpack.job.flags import without_secrets
from runpack.job.observe import Observer
from runpack.job.parent_code import ParentCode
from runpack.job.plan import params, shape
from runpack.job.plan.plan import Ancestry, Plan, Point, Request, make_plan
from runpack.paths import resolve, trust
from runpack.paths.resolve import Layout
from runpack.paths.view import HostView
from runpack.runs import catalog
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.home import Home
from runpack.runs.record import LIVE_STATES, Flags, Record
from runpack.runtimes import choice
from runpack.schedulers import slurm, table


@dataclass(frozen=True)
class Prepared:
    """A run that is ready to start. Nothing of it has been written yet."""

    bundle: Bundle
    home: Home
    request: Request
    layout: Layout
    run: Run  # for a sweep, the one above its points
    plans: Sequence[tuple[Run, Plan]]
    secret_values: Mapping[str, str]
    waits_for: Sequence[Run]
    parent_code: ParentCode | None = None


def prepare(
    bundle: Bundle,
    home: Home,
    flags: Flags,
    *,
    run_dir: Path | None = None,
    run_id: str | None = None,
    globs: Mapping[str, tuple[str, ...]] | None = None,
    layout: Layout | None = None,
    dry_run: bool = False,
    reporter: Reporter,
) -> Prepared:
    """`globs` and `layout` replace what would be looked up, for a run that repeats or continues another."""
    recipe, site = bundle.recipe, home.site
    flags, given_secrets = without_secrets(flags, recipe.secrets)
    flags = flags.model_copy(update={"paths": resolve.pin_paths(flags.paths, home.runs)})
    local = flags.local or (flags.runtime or site.runtime) == "docker"
    scheduler, capacity = table.choose(local=local, submit=flags.submit, dry_run=dry_run, reporter=reporter)
    is_named = run_id is not None
    run_id = run_id or catalog.new_id(run_dir)
    folder = RunFolder(run_dir or home.runs / run_id)
    earlier = catalog.load(folder).record if is_named and folder.record.is_file() else None
    preflight.check_places(folder, home.store.root, scheduler, reporter)

    overrides = params.read_overrides(recipe, flags.params)
    points = params.sweep_points(recipe, overrides)
    is_sweep = bool(recipe.sweep) and flags.point is None
    if flags.point is not None and not (points := points[flags.point :][:1]):
        raise RunpackError(f"the sweep has no point {flags.point}")
    run_shape = shape.decide(site.resources, recipe, flags, bundle.manifest.image, scheduler, capacity)
    names = tuple(dict.fromkeys([*recipe.secrets, *given_secrets]))
    values = secrets.find(names, site, given_secrets)
    secrets.refuse_in([*flags.params.values(), *flags.env.values(), *flags.arguments, *site.env.values()], values)
    is_reproduction = bool(layout or (earlier and earlier.reproduces))
    layout = layout or _layout(bundle, home, flags, folder, earlier, reporter)
    waits_for = [_unfailed(catalog.find(reference, home.runs)) for reference in flags.after]
    parent = _parent(flags, home, waits_for, len(points) if is_sweep else 0)
    if is_sweep and len(points) > 1 and layout.written_in_place:
        raise RunpackError("the points of a sweep cannot share an output folder", "Leave out that --path.")
    if parent:
        _warn_of_outputs_not_inherited(layout, parent, reporter)
    inherited = parent_code.compare(parent, bundle) if parent else None

    runtime = choice.choose(bundle, site, flags, scheduler.name, dry_run=dry_run, reporter=reporter)
    view = HostView(bundle, layout.shared, dict(globs or {}))
    request = Request(
        bundle_id=bundle.id,
        manifest=bundle.manifest,
        recipe=recipe,
        site=site,
        flags=flags,
        shape=run_shape,
        scheduler=scheduler,
        runtime=runtime.plan,
        store=home.store.root,
        agent=agent_copy.folder_in(home.store),
        secrets=names,
        after_jobs=tuple(job for run in waits_for for job in _live_jobs(run)) if scheduler.name == "slurm" else (),
        view=view,
        ancestry=inherited.ancestry if inherited else Ancestry(),
        writes_back=not is_reproduction and trust.is_own(bundle),
    )
    common = Record(
        id=run_id,
        name=recipe.name,
        bundle=bundle.id,
        created=int(time.time()),
        runpack_version=__version__,
        store=str(home.store.root),
        folder=str(folder.path),
        executor=scheduler.name,
        submitter=None if dry_run or scheduler.name == "local" else slurm.submitter(),
        runtime=runtime.description,
        flags=flags,
        site=site,
        shape=run_shape,
        secrets=names,
        masks_secrets=all(map(can_mask, values.values())),
        parent=parent.record.id if parent else None,
        **{key: getattr(earlier, key) for key in ("inputs", "inputs_checked", "reproduces") if earlier},
    )

    plans = []
    for index, place in enumerate(points):
        own_id, own = (f"{run_id}.{index}", folder.point(index)) if is_sweep else (run_id, folder)
        source = catalog.load(parent.folder.point(index)) if parent and parent.record.points else parent
        point = Point(own_id, own, overrides | place, layout.bindings(own), layout.inheritance(own, source), is_sweep)
        plan = make_plan(request, point)
        facts = {"id": own_id, "params": plan.rendered.params, "bindings": point.bindings, "point": place}
        facts["folder"] = str(own.path)
        plans.append((Run(own, common.model_copy(update=facts)), plan))
    plans = [(replace(run, record=run.record.model_copy(update={"globs": view.globs})), plan) for run, plan in plans]
    preflight.check_plan(plans[0][1], view, capacity, reporter)
    whole = Run(folder, common.model_copy(update={"points": len(points)})) if is_sweep else plans[0][0]
    return Prepared(bundle, home, request, layout, whole, plans, values, waits_for, inherited)


def _layout(
    bundle: Bundle, home: Home, flags: Flags, folder: RunFolder, earlier: Record | None, reporter: Reporter
) -> Layout:
    """`earlier` is the record of the run that is being resumed."""
    if earlier and earlier.reproduces:  # looked up anew, its paths would be the original's
        own = [binding for binding in earlier.bindings if is_within(binding.source, folder.output)]
        shared = tuple(binding for binding in earlier.bindings if binding not in own)
        return Layout(shared, tuple(HostPath.model_construct(**dict(binding)) for binding in own), {})
    layout = resolve.locate(bundle, home.site, flags, reporter)
    trust.check_run(bundle, home, flags, layout.shared)
    # What the run has created since was missing when its inputs were recorded.
    missing = {b.path: b for b in earlier.bindings if b.kind == "missing" and b.path} if earlier else {}
    return replace(layout, shared=tuple(missing.get(b.path or "", b) for b in layout.shared))


def _unfailed(run: Run) -> Run:
    run = Observer().refresh(run)
    if run.record.state not in (*LIVE_STATES, "completed"):
        raise RunpackError(
            f"--after {run.record.id}: that run's state is {run.record.state}, so it will never succeed",
            f"Continue it first: runpack resume {run.record.id}",
        )
    return run


def _live_jobs(run: Run) -> list[str]:
    if run.record.state not in LIVE_STATES:
        return []
    parts = Observer().refresh_sweep(run)[1] if run.record.points else [run]
    jobs = [part.record.job_id for part in parts if part.record.state in LIVE_STATES]
    if run.record.executor != "slurm" or not all(jobs) or Observer().is_elsewhere(run):
        raise RunpackError(
            f"--after {run.record.id}: that run is not among your jobs in this queue", "Wait until it has ended."
        )
    return list(dict.fromkeys(slurm.array_of(job) if run.record.points else job for job in filter(None, jobs)))


def _parent(flags: Flags, home: Home, waits_for: Sequence[Run], points: int) -> Run | None:
    if not flags.from_run:
        return None
    parent = Observer().refresh(catalog.find(flags.from_run, home.runs))
    name = parent.record.id
    if parent.record.state in LIVE_STATES and name not in [run.record.id for run in waits_for]:
        raise RunpackError(
            f"--from {name}: that run is still {parent.record.state}, so a checkpoint could be half written",
            f"Add --after {name}, or stop it first: runpack cancel {name}",
        )
    if parent.record.points not in (0, points):
        raise RunpackError(f"--from {name}: that is a sweep of another size", f"Name one point, such as {name}.0")
    if not parent.record.points and not parent.record.attempts and parent.record.state not in LIVE_STATES:
        raise RunpackError(f"--from {name}: that run never started, so there is nothing to continue")
    return parent


def _warn_of_outputs_not_inherited(layout: Layout, parent: Run, reporter: Reporter) -> None:
    theirs = {binding.name: binding.source for binding in parent.record.bindings if binding.kind == "output"}
    for binding in layout.written_in_place:
        if (source := theirs.get(binding.name, binding.source)) != binding.source:
            reporter.warn(
                f"--from copies nothing into {binding.source}, which --path names. "
                f"If the run is to continue from {source}, copy that there first."
            )
