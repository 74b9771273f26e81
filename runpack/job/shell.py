"""`runpack shell`: opens a bundle's frozen environment, on this machine or on a compute node."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from runpack import launchers
from runpack.base.errors import RunpackError
from runpack.base.report import Reporter, counted
from runpack.bundle.bundle import Bundle
from runpack.job import (
    agent_copy,
    briefing,
    dated_code,
    left_files,
    parent_code,
    predecessors,
    run_files,
    secrets,
    sequel,
    start,
    visibility,
    work_git,
)
from runpack.job.flags import without_secrets
from runpack.job.observe import Observer
from runpack.job.placement import Placement, place
from runpack.job.plan.plan import Ancestry, Point, Request, make_plan
from runpack.job.plan.script import job_script
from runpack.job.plan.shape import merge
from runpack.job.request import Sweep, locate, make_request, with_defaults
from runpack.job.run_paths import with_pinned_paths
from runpack.job.sites import find_home
from runpack.job.subject import Subject
from runpack.paths import lending
from runpack.paths.view import HostView
from runpack.recipe.frozen import Recipe, Step
from runpack.recipe.resources import Resources
from runpack.recipe.site import Site
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.home import Home
from runpack.runs.record import LIVE_STATES, Flags, Shape
from runpack.schedulers import foreground
from runpack.schedulers import table as schedulers


def shell(found: Subject, home: Home, flags: Flags, command: Sequence[str], reporter: Reporter) -> int:
    """Returns the command's exit code. What it writes to the code or to an output of its own is dropped."""
    if (flags.resources.nodes or 1) > 1:
        raise RunpackError("a shell is on one node", "For more, get them with salloc, and use `runpack exec` there.")
    bundle, asks_for_node = found.bundle, flags.submit or flags.resources != Resources()
    start.admit(bundle, reporter)
    parent = found.run and _with_results(found.run, bundle, reporter)
    if found.run:
        flags = sequel.flags_after(found.run, found, flags, home)
        home = find_home(flags.site)
    program, *arguments = command or ["bash" if "bash" in bundle.manifest.image.programs else "sh"]
    recipe = sequel.with_step(found, Step(name="shell", launcher=launchers.DEFAULT, command=(program,)), flags)
    changes = {"arguments": tuple(arguments), "step": None, "from_run": parent and str(parent.folder.path)}
    flags = with_pinned_paths(flags.model_copy(update=changes), bundle, home, reporter)
    layout = locate(bundle, home, flags, reporter, lenient=True)
    layout = predecessors.with_results_shown(layout, bundle, parent)
    flags, given = without_secrets(flags, recipe.secrets)
    values = secrets.available(recipe.secrets, home.site) | given  # to look around needs none

    placement = _place(flags, home.site, asks_for_node, reporter)
    runtime, _ = placement.ready_runtime(bundle, sees_host=bool(layout.home), dry_run=False, reporter=reporter)
    shape, view = _shape(placement, home.site, recipe, flags), HostView(bundle, layout.shared)
    inherited = parent and parent_code.compare(parent, bundle)
    request = make_request(bundle, home, flags, shape, placement.scheduler, runtime, list(values), layout, view)
    request = replace(request, recipe=recipe, ancestry=inherited.ancestry if inherited else Ancestry())
    sweep = Sweep.of(recipe, flags)
    fixed = sweep.overrides | sweep.points[0]
    agent_copy.install(home.store)
    briefing.show_access(bundle, layout, tuple(values), reporter)
    if not command:
        reporter.note("Changes to the code and to its outputs are dropped when you leave.")
    with home.store.scratch() as scratch:
        folder, scheduler = RunFolder(scratch), placement.scheduler
        if not scheduler.is_one_machine:
            visibility.check_places(folder, home, placement, reporter)
        point = Point("shell", folder, fixed, layout.bindings(folder), layout.inheritance(folder, parent))
        plan = make_plan(_on_its_node(request), point)
        run_files.write_files(plan, job_script(plan, interactive=True))
        dated_code.write(bundle, folder.code)
        work_git.write(bundle, folder.code)
        lending.write(layout.lent, folder.lent)
        if inherited:
            inherited.write(folder.code)
        layout.make_folders()
        wishes = with_defaults(replace(request, capacity=placement.capacity), reporter).resources.wishes
        starter = scheduler.interactive(wishes, os.isatty(0) and os.isatty(1))
        env = secrets.into(scheduler.environment(wishes), values)
        return foreground.run_interactively([*starter, "bash", folder.script], env)


def _with_results(run: Run, bundle: Bundle, reporter: Reporter) -> Run | None:
    run = Observer().refresh(run)
    if run.record.points:
        return None
    if run.record.state in LIVE_STATES:
        reporter.note(f"The run has not ended, so its results are left out. For those: runpack attach {run.record.id}")
    elif run.folder.work.exists():
        reporter.note(f"It starts with a copy of the results in the folder of run {run.record.id}.")
        if elsewhere := left_files.on_host(run, bundle):
            reporter.note(f"Its other results are the real ones, and no copy, such as {next(iter(elsewhere))}")
        if replaced := [file for file, is_replaced in elsewhere.items() if is_replaced]:
            reporter.warn(f"{counted(len(replaced), 'result')} rewritten since the run ended, such as {replaced[0]}")
        return run
    return None


def _place(flags: Flags, site: Site, asks_for_node: bool, reporter: Reporter) -> Placement:
    """In the allocation that this shell is in. Only resources that were asked for make it a job of its own."""
    placement = place(flags, site, dry_run=False, reporter=reporter)
    if placement.scheduler.is_batch and not asks_for_node:
        return place(flags.model_copy(update={"local": True}), site, dry_run=False, reporter=reporter)
    return placement


def _shape(placement: Placement, site: Site, recipe: Recipe, flags: Flags) -> Shape:
    gpus = placement.capacity.gpus_per_node
    if placement.scheduler.is_batch:
        gpus = merge(site.resources, recipe.resources, flags.resources).gpus_per_node or 0
    return Shape(nodes=1, gpus_per_node=gpus, procs_per_node=1)


def _on_its_node(request: Request) -> Request:
    """Wherever its script starts, that machine is all that it has. A template may ask for a time limit."""
    scheduler, _ = schedulers.choose(local=True, submit=False, dry_run=False, reporter=Reporter())
    time = request.flags.resources.time or request.recipe.resources.time or "1-0"
    resources = request.flags.resources.model_copy(update={"time": time})
    return replace(request, scheduler=scheduler, flags=request.flags.model_copy(update={"resources": resources}))
