"""What runpack needs of the service that keeps a cluster's jobs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from runpack.base.errors import RunpackError
from runpack.recipe.sbatch import Options
from runpack.runs.record import State
from runpack.runtimes.checks import Check

Standing = tuple[State, str | None]  # with its cause


class Unanswered(RunpackError):
    """A submission got no answer. A busy controller can take a job and fail to say so."""


class Submission(NamedTuple):
    job_id: str
    cluster: str | None = None  # if the job was sent to one by name


class Objection(NamedTuple):
    """Why a job would be refused."""

    words: str
    is_about_array: bool = False  # and not about how many jobs there are in all


class QueuedJob(NamedTuple):
    id: str  # `12`, or `12_3` in an array
    number: str  # as the job knows itself, which differs from the id in an array
    folder: str  # where it starts
    state: State
    cause: str | None = None
    is_ending: bool = False  # its processes are being cleared away
    waits_for: str | None = None  # why it is pending, in the queue's own words


class Queue(ABC):
    """Submits, lists and cancels jobs. Each question is one call, for any number of jobs."""

    cancel_command: str  # for users to type, before the ids

    @abstractmethod
    def is_installed(self) -> bool: ...

    @abstractmethod
    def check(self) -> Check:
        """Its line of `runpack doctor`."""

    @abstractmethod
    def submit(self, script: Path, options: Options, arguments: Sequence[str], env: Mapping[str, str]) -> Submission:
        """Queue a job. `options` beat the script's header."""

    @abstractmethod
    def states(self) -> dict[str, QueuedJob] | None:
        """Every job of this user that the controller remembers, by id, or None if it does not answer."""

    @abstractmethod
    def cancel(self, job_ids: Sequence[str]) -> None: ...

    def at(self, cluster: str | None) -> Queue:
        """The queue of another cluster that can be reached from here, or this one for None."""
        return self

    def objection(self, script: Path, options: Options, env: Mapping[str, str]) -> Objection | None:
        """What `submit` would meet. Nothing is queued."""
        return None

    def requeues(self) -> bool:
        """Whether a job that does not say is started again after a preemption or the loss of a node."""
        return False

    def can_requeue(self, job_id: str) -> bool:
        """Whether a job that asked to be requeued may be. A site's submit filter has the last word."""
        return True

    def interrupt(self, job_id: str) -> None:
        """Stop a job if it is running, and put it back in the queue."""
        self.cancel([job_id])

    def past_states(self) -> dict[str, Standing] | None:
        """Of the jobs that only the cluster's accounts remember, or None if those do not answer just now.

        The tasks of an array that never started are under the array's own id.
        """
        return {}

    def is_shared(self, job_id: str) -> bool:
        """Whether that job belongs to a federation, on each of whose clusters its id means the same."""
        return False

    def cluster_running(self, job_id: str) -> str | None:
        """Where that job runs, which may be a sibling of the cluster that took it. None is here."""
        return None

    def outcome_in(self, log_ending: str) -> str | None:
        """The outcome that the queue's own last words in a job's log give."""
        return None

    def cluster_name(self) -> str | None:
        return None

    def architectures(self) -> set[str]:
        """Of the compute nodes' CPUs."""
        return set()


def array_of(job_id: str) -> str:
    return job_id.partition("_")[0]
