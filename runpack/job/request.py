"""The steps from a command line to a plan's request, which a run and a shell share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from runpack import launchers
from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle
from runpack.job import agent_copy
from runpack.job.plan import params
from runpack.job.plan.plan import Request
from runpack.paths import placeholders, resolve, trust
from runpack.paths.resolve import Layout
from runpack.paths.view import HostView
from runpack.recipe.frozen import Recipe
from runpack.runs.home import Home
from runpack.runs.record import Flags, Shape
from runpack.runtimes.runtime import Runtime
from runpack.schedulers.scheduler import Scheduler


class Sweep(NamedTuple):
    """The parameters that each point of a run is given. A plain run has one point."""

    overrides: dict[str, Any]  # from --set
    points: Sequence[dict[str, Any]]
    size: int  # 0 for a plain run, and for one point that runs alone

    @classmethod
    def of(cls, recipe: Recipe, flags: Flags) -> Sweep:
        overrides = params.read_overrides(recipe, flags.params)
        points = params.sweep_points(recipe, overrides)
        if flags.point is None:
            return cls(overrides, points, len(points) if recipe.sweep else 0)
        if flags.point >= len(points):
            raise RunpackError(f"the sweep has no point {flags.point}")
        return cls(overrides, [points[flags.point]], 0)


def locate(bundle: Bundle, home: Home, flags: Flags, reporter: Reporter, lenient: bool = False) -> Layout:
    """Find the bundle's paths on this host, and refuse those that it may not have."""
    layout = resolve.locate(bundle, home.site, flags, reporter, lenient, isolated=_is_isolated(bundle, flags, reporter))
    trust.check_run(bundle, home, flags, layout.shared)
    return layout


def _is_isolated(bundle: Bundle, flags: Flags, reporter: Reporter) -> bool:
    if flags.isolated or bundle.recipe.isolated:
        return True
    image = bundle.manifest.image
    if not trust.is_own(bundle):
        reason = "you did not build this bundle here"
    elif is_within(image.python, Path.home()) and not any(
        is_within(image.python, p) for p in bundle.manifest.frozen_points
    ):
        reason = f"your home would hide the image's {image.python}"
    else:
        return False
    reporter.note(f"The run is isolated, as {reason}: it sees only the paths that are named.")
    return True


def make_request(
    bundle: Bundle,
    home: Home,
    flags: Flags,
    shape: Shape,
    scheduler: Scheduler,
    runtime: Runtime,
    secret_names: Sequence[str],
    layout: Layout,
    view: HostView,
) -> Request:
    """For a job that waits for no other and continues none."""
    return Request(
        bundle_id=bundle.id,
        manifest=bundle.manifest,
        recipe=bundle.recipe,
        site=home.site,
        flags=flags,
        shape=shape,
        scheduler=scheduler,
        runtime=runtime,
        store=home.store.root,
        agent=agent_copy.folder_in(home.store),
        secrets=tuple(secret_names),
        after_jobs=(),
        view=view,
        host=layout.host,
        home=layout.home,
        shell_variables=layout.shell_variables,
        mpi_interfaces=scheduler.mpi_interfaces() if launchers.any_uses_pmi(bundle.recipe, flags.launcher) else (),
        is_own=trust.is_own(bundle),
        lends=bool(layout.lent),
        placeholders=placeholders.register(),
    )


def with_defaults(request: Request, reporter: Reporter) -> Request:
    """With the CPUs and memory that go with its GPUs. A launch script's header stays as it is written."""
    if request.recipe.script or not request.scheduler.is_batch:
        return request
    return replace(request, defaults=request.scheduler.defaults(request.resources.wishes, request.site.srun, reporter))
