"""Turns a bundle, a site and flags into plans, and refuses whatever would only fail after the queue."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runpack import __version__, launchers
from runpack.agent.masking import can_mask
from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle
from runpack.bundle.path_kinds import kind_of
from runpack.bundle.paths import HostPath
from runpack.job import parent_code, predecessors, preflight, secrets, visibility, watching
from runpack.job.flags import without_secrets
from runpack.job.parent_code import ParentCode
from runpack.job.placement import place
from runpack.job.plan import shape
from runpack.job.plan.header import job_name
from runpack.job.plan.plan import Ancestry, Plan, Point, Request, make_plan
from runpack.job.request import Sweep, locate, make_request, with_defaults
from runpack.job.run_paths import with_pinned_paths, with_pinned_runs
from runpack.job.submitting_shell import SubmittingShell
from runpack.paths import lending, trust
from runpack.paths.resolve import Layout
from runpack.paths.view import HostView
from runpack.recipe.frozen import Recipe
from runpack.recipe.site import Site
from runpack.runs import catalog, projects
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.home import Home
from runpack.runs.projects import Project
from runpack.runs.record import Flags, Record, Submitter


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
    other_parents: Mapping[str, ParentCode] = field(default_factory=dict)  # by their bundles' ids
    shell: SubmittingShell | None = None  # whose variables a launch script gets
    job_ids: str = ""  # by which a launch script knows its job, if that repeats another

    @property
    def all_secret_values(self) -> dict[str, str]:
        """With those among the submitting shell's variables."""
        return {**(self.shell.secret_values() if self.shell else {}), **self.secret_values}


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
    """Plan a run. `globs` and `layout` replace what would be looked up, for one that repeats or continues another."""
    launchers.check_saved(bundle.recipe, bundle.label)
    flags = flags if layout else with_pinned_paths(flags, bundle, home, reporter)
    flags, given_secrets = without_secrets(with_pinned_runs(flags, home), bundle.recipe.secrets)
    if bundle.recipe.script and not flags.local and os.environ.get("SLURM_JOB_ID"):
        flags = flags.model_copy(update={"submit": True})  # as sbatch does, since the script needs a job of its own
    placement = place(flags, home.site, dry_run=dry_run, reporter=reporter)
    scheduler, capacity = placement.scheduler, placement.capacity
    run_id, folder, earlier = _identity(home, run_id, run_dir)
    visibility.check_places(folder, home, placement, reporter)

    sweep = Sweep.of(bundle.recipe, flags)
    run_shape = shape.decide(home.site.resources, bundle.recipe, flags, bundle.manifest.image, scheduler, capacity)
    names, values = _secrets(bundle.recipe, home.site, flags, given_secrets)
    is_reproduction = bool(layout or (earlier and earlier.reproduces))
    layout = layout or _layout(bundle, home, flags, folder, earlier, reporter)
    waits_for = predecessors.awaited(flags, home)
    parent = predecessors.parent(flags, home, sweep.size)
    if sweep.size > 1 and layout.written_in_place:
        raise RunpackError("the points of a sweep cannot share an output folder", "Leave out that --path.")
    if parent:
        predecessors.warn_of_outputs_not_inherited(layout, parent, reporter)
    surroundings = watching.surroundings(bundle, home, waits_for, folder if earlier else None, is_reproduction)
    if flags.command and not is_reproduction:
        surroundings = watching.keeping(surroundings, parent, folder)
        layout = predecessors.with_results_shown(layout, bundle, parent or (Run(folder, earlier) if earlier else None))
    inherited = parent_code.compare(parent, bundle) if parent else None
    others = [catalog.load(RunFolder(Path(other))) for other in flags.also_from]
    of_others = {key: parent_code.compare(run, bundle) for key, run in {o.record.bundle: o for o in others}.items()}

    runtime, runtime_version = placement.ready_runtime(
        bundle,
        sees_host=bool(layout.home),
        dry_run=dry_run,
        reporter=reporter,
        containers=placement.containers(bundle.recipe, flags, run_shape),
    )
    view = HostView(bundle, layout.shared, dict(globs or {}))
    request = replace(
        make_request(bundle, home, flags, run_shape, scheduler, runtime, names, layout, view),
        after_jobs=predecessors.jobs_to_await(waits_for, scheduler),
        ancestry=inherited.ancestry if inherited else Ancestry(),
        other_parents=tuple((str(o.folder.path), o.record.bundle, of_others[o.record.bundle].ancestry) for o in others),
        repeats=is_reproduction,
        writes_back=not is_reproduction and trust.is_own(bundle),
        submitted=time.time(),
        surroundings=surroundings,
        capacity=capacity,
    )
    request = with_defaults(request, reporter)
    whole = Run(folder, _record(bundle, request, run_id, folder, runtime_version, values, parent, earlier, dry_run))
    plans = _plans(request, whole, sweep, layout, parent, view)
    preflight.check_plan(plans[0][1], view, capacity, reporter)
    run = Run(folder, whole.record.model_copy(update={"points": sweep.size})) if sweep.size else plans[0][0]
    shell = SubmittingShell.saved(folder) if earlier else None
    return Prepared(bundle, home, request, layout, run, plans, values, waits_for, inherited, of_others, shell)


def _identity(home: Home, run_id: str | None, run_dir: Path | None) -> tuple[str, RunFolder, Record | None]:
    """The run's id and folder, and its record so far if it is being resumed."""
    own_id = run_id or catalog.new_id(run_dir)
    folder = RunFolder(run_dir or home.runs / own_id)
    return own_id, folder, catalog.load(folder).record if run_id and folder.record.is_file() else None


def _secrets(
    recipe: Recipe, site: Site, flags: Flags, given: Mapping[str, str]
) -> tuple[tuple[str, ...], dict[str, str]]:
    """The names and the values of the run's secrets, none of which may stand in its script."""
    names = tuple(dict.fromkeys([*recipe.secrets, *given]))
    values = secrets.find(names, site, given)
    secrets.refuse_in([*flags.params.values(), *flags.env.values(), *flags.arguments, *site.env.values()], values)
    return names, values


def _record(
    bundle: Bundle,
    request: Request,
    run_id: str,
    folder: RunFolder,
    runtime_version: str,
    secret_values: Mapping[str, str],
    parent: Run | None,
    earlier: Record | None,
    dry_run: bool,
) -> Record:
    """What the records of all of a run's points have in common."""
    queue, flags, now = request.scheduler.queue, request.flags, time.time()
    return Record(
        id=run_id,
        name=flags.name or request.recipe.name,
        tags=flags.tags,
        note=flags.note or "",
        bundle=request.bundle_id,
        origin=projects.describe(bundle, Project.here()),
        created=int(now),
        created_fraction=now % 1,
        job_name=flags.resources.options().get("job-name") or job_name(request.recipe, flags),
        runpack_version=__version__,
        store=str(request.store),
        folder=str(folder.path),
        executor=request.scheduler.name,
        submitter=Submitter(uid=os.getuid(), cluster=queue.cluster_name()) if queue and not dry_run else None,
        runtime=runtime_version,
        flags=flags,
        site=request.site,
        shape=request.shape,
        home=request.home,
        shell_variables=dict(request.shell_variables),
        secrets=request.secrets,
        masks_secrets=all(map(can_mask, secret_values.values())),
        parent=parent.record.id if parent else None,
        **{key: getattr(earlier, key) for key in ("inputs", "inputs_checked", "reproduces") if earlier},
    )


def _plans(
    request: Request, whole: Run, sweep: Sweep, layout: Layout, parent: Run | None, view: HostView
) -> list[tuple[Run, Plan]]:
    """A run and its plan for each point."""
    plans = []
    for index, values in enumerate(sweep.points):
        run_id = f"{whole.record.id}.{index}" if sweep.size else whole.record.id
        folder = whole.folder.point(index) if sweep.size else whole.folder
        source = catalog.load(parent.folder.point(index)) if parent and parent.record.points else parent
        inheritance = layout.inheritance(folder, source)
        # A script's next job goes on in the same files, as it would under sbatch.
        fixed, ancestors = sweep.overrides | values, () if request.recipe.script else watching.ancestors(source, folder)
        point = Point(run_id, folder, fixed, layout.bindings(folder), inheritance, bool(sweep.size), ancestors)
        plans.append(make_plan(request, point))

    def run_of(plan: Plan, values: Mapping[str, Any]) -> Run:
        point = plan.point
        facts = {"id": point.run_id, "folder": str(point.folder.path), "bindings": point.bindings, "point": values}
        found = {"params": plan.rendered.params, "globs": view.globs}  # the globs of all points, now that they are made
        return Run(point.folder, whole.record.model_copy(update=facts | found))

    return [(run_of(plan, values), plan) for plan, values in zip(plans, sweep.points, strict=True)]


def _layout(
    bundle: Bundle, home: Home, flags: Flags, folder: RunFolder, earlier: Record | None, reporter: Reporter
) -> Layout:
    """`earlier` is the record of the run that is being resumed."""
    if earlier and earlier.reproduces:  # looked up anew, its paths would be the original's
        own = [binding for binding in earlier.bindings if is_within(binding.source, folder.output)]
        shared = tuple(binding for binding in earlier.bindings if binding not in own)
        outputs = tuple(HostPath.model_construct(**dict(binding)) for binding in own)
        lent = lending.saved(folder)
        return Layout(shared, outputs, {}, home=earlier.home, shell_variables=earlier.shell_variables, lent=lent)
    is_isolated = flags.isolated or bool(earlier and not earlier.home)
    layout = locate(bundle, home, flags.model_copy(update={"isolated": is_isolated}), reporter)
    if earlier:
        layout = replace(layout, shell_variables=earlier.shell_variables)
    # What the run has created since was missing when its inputs were recorded.
    missing = {b.path: b for b in earlier.bindings if kind_of(b).is_to_come and b.path} if earlier else {}
    return replace(layout, shared=tuple(missing.get(b.path or "", b) for b in layout.shared))
