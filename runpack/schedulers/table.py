"""Every scheduler, and the choice among them."""

from __future__ import annotations

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.schedulers.allocation import Allocation
from runpack.schedulers.local import Local
from runpack.schedulers.scheduler import Capacity, Scheduler
from runpack.schedulers.slurm import Slurm

# A run goes to the first that can take it.
SCHEDULERS: list[Scheduler] = [
    Allocation(),
    Slurm(),
    Local(),
]


def named(executor: str) -> Scheduler:
    """The scheduler that a record names."""
    for scheduler in SCHEDULERS:
        if scheduler.name == executor:
            return scheduler
    raise RunpackError(f'this runpack has no scheduler "{executor}"', "Use the runpack that started the run.")


def choose(*, local: bool, submit: bool, dry_run: bool, reporter: Reporter) -> tuple[Scheduler, Capacity]:
    def fits(scheduler: Scheduler) -> bool:
        if local:
            return scheduler.is_one_machine
        return scheduler.is_batch if submit else not (dry_run and scheduler.is_one_machine)

    for scheduler in filter(fits, SCHEDULERS):
        if capacity := scheduler.capacity():
            return scheduler, capacity
    if not dry_run:
        raise RunpackError("--submit needs Slurm, and sbatch is not on PATH")
    reporter.note("There is no Slurm here. This is the script for a cluster; --local shows the one for here.")
    return named(Slurm.name), Capacity()
