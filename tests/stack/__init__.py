"""The real things that the tests run on: an ordinary user, Apptainer and a two-node Slurm cluster."""

from tests.stack.waiting import wait_for

__all__ = ["wait_for"]
