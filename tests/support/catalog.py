"""Run folders with a record and events, but no job or bundle behind them."""

import itertools

from runpack.recipe.site import Site
from runpack.runs import events
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.record import Flags, Origin, Record, Shape

CREATED = 1_798_563_601  # 2026-12-29 17:00:01 UTC


class Catalog:
    """A home, and two git work trees. Every run is submitted within one second."""

    def __init__(self, folder):
        self.home, self.runs = folder / "home", folder / "home/runs"
        self.project, self.other = folder / "project", folder / "other"
        for project in (self.project, self.other):
            (project / ".git").mkdir(parents=True)
        self._count = itertools.count(1)

    def add(self, run_id, name="lora", project=None, jobs=(), points=(), origin=None, **facts):
        """`points` has the jobs of each point."""
        whole, _, point = run_id.partition(".")
        folder = RunFolder(self.runs / whole).point(int(point)) if point else RunFolder(self.runs / whole)
        folder.private.mkdir(parents=True)
        for job in jobs:
            events.append(folder, "submitted", job)
        fields = {
            "origin": Origin(project=str(project or self.project), **origin or {}),
            "created": CREATED,
            "created_fraction": next(self._count) / 1000,
            "bundle": "0" * 64,
            "runpack_version": "0",
            "store": str(self.home / "store"),
            "executor": "local",
            "runtime": "none",
            "flags": Flags(),
            "site": Site(),
            "shape": Shape(nodes=1, gpus_per_node=0, procs_per_node=1),
            "state": "completed",
            "events_seen": events.size(folder),
        }
        run = Run(folder, Record(id=run_id, name=name, points=len(points), **fields | facts))
        run.save()
        for index, own in enumerate(points):
            self.add(f"{run_id}.{index}", name, project, own, origin=origin, **facts)
        return run
