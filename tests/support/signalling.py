"""Signals for a run's job, at less cost than asking `runpack status` for its number."""

from tests.support.direct import job_of


def warn_of_the_time_limit(run):
    """The signal that Slurm sends to the batch shell."""
    run.user.run("scancel", "--batch", "--signal=USR1", job_of(run))
