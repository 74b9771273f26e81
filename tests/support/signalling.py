"""Signals for a run's job, at less cost than asking `runpack status` for its number."""

from runpack.runs import events
from runpack.runs.folder import RunFolder


def job_of(run):
    return events.read(RunFolder(run.folder)).job_id


def warn_of_the_time_limit(run):
    """The signal that Slurm sends to the batch shell."""
    run.user.run("scancel", "--batch", "--signal=USR1", job_of(run))
