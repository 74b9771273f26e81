"""Decides where a job runs: under which scheduler, and in which container runtime."""

from __future__ import annotations

import platform
from typing import NamedTuple

from runpack import launchers
from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle
from runpack.bundle.image import Image
from runpack.job.plan.shape import chosen_steps
from runpack.recipe.frozen import Recipe
from runpack.recipe.site import Site
from runpack.runs.record import Flags, Shape
from runpack.runtimes import table as runtimes
from runpack.runtimes.runtime import Runtime
from runpack.schedulers import slurm_tracker
from runpack.schedulers import table as schedulers
from runpack.schedulers.scheduler import Capacity, Scheduler

_FOR_THE_QUEUE = ("partition", "account", "mem")


class Placement(NamedTuple):
    scheduler: Scheduler
    capacity: Capacity
    runtime: Runtime  # the one asked for, which has not been looked for yet
    clusters: str | None = None

    def ready_runtime(
        self, bundle: Bundle, *, sees_host: bool, dry_run: bool, reporter: Reporter, containers: int = 1
    ) -> tuple[Runtime, str]:
        """The runtime to use, with the image readied for it, and its name and version. This can take minutes."""
        self._check_architecture(bundle.manifest.image)
        runtime = self.runtime
        if self.scheduler.is_one_machine:
            runtime = runtimes.or_fallback(runtime, bundle.store, dry_run=dry_run, reporter=reporter)
        else:
            runtime.are_helpers_signalled = lambda: slurm_tracker.signals_every_process(self.clusters)
        runtime.sees_host, runtime.containers = sees_host, containers
        return runtime, runtime.prepare(bundle, dry_run=dry_run, reporter=reporter)

    def cluster_name(self) -> str | None:
        """Of the cluster that the job goes to."""
        return self.clusters or (self.scheduler.queue.cluster_name() if self.scheduler.queue else None)

    def containers(self, recipe: Recipe, flags: Flags, shape: Shape) -> int:
        """The most that such a run has on one machine at a time."""
        if recipe.script:  # its own, and for each task one more if that starts an image of the script's
            each = 1 + max(shape.procs_per_node, shape.gpus_per_node) * (2 if recipe.script.container_names else 1)
        else:
            steps = chosen_steps(recipe, flags)
            tasks = [(step.background, launchers.named(step.launcher).tasks_per_node(shape)) for step in steps]
            each = sum(count for stays, count in tasks if stays) + max(count for stays, count in tasks if not stays)
        return each * (shape.nodes if self.scheduler.is_one_machine else 1)

    def _check_architecture(self, image: Image) -> None:
        present = {platform.machine()}
        if image.architecture not in present and self.scheduler.queue:  # nodes may differ, as on Grace Hopper
            present |= self.scheduler.queue.at(self.clusters).architectures()
        if image.architecture not in present:
            here = "this machine" if self.scheduler.is_one_machine else "this cluster"
            raise RunpackError(
                f"the bundle was built for {image.architecture} CPUs, and {here} has {' and '.join(sorted(present))}",
                "Build it again here. `runpack checkout` gives its code and its list of packages.",
            )


def place(flags: Flags, site: Site, *, dry_run: bool, reporter: Reporter) -> Placement:
    runtime = runtimes.named(flags.runtime or site.runtime, site)
    local = flags.local or runtime.needs_one_machine
    scheduler, capacity = schedulers.choose(local=local, submit=flags.submit, dry_run=dry_run, reporter=reporter)
    asked = flags.resources
    if not scheduler.is_batch and (idle := [f"--{key}" for key in _FOR_THE_QUEUE if getattr(asked, key)]):
        way = "" if scheduler.is_one_machine else " To queue a job, add --submit."
        reporter.warn(f"nothing is queued, so the run goes without {' and '.join(idle)}.{way}")
    return Placement(scheduler, capacity, runtime, site.clusters(asked) if scheduler.is_batch else capacity.cluster)
