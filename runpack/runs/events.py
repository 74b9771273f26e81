"""The event log of a run: lines that runpack and the job script append, and that nothing rewrites."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from runpack.runs.folder import RunFolder
from runpack.runs.record import Attempt


class Owner(NamedTuple):
    """A process that answers for a run, such as the one that runs it outside the queue."""

    host: str
    pid: int
    start_time: str


@dataclass
class History:
    """What the events say about the latest submission, and the attempts of all of them."""

    size: int = 0
    attempts: list[Attempt] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)  # each that has ever started, in order
    job_id: str | None = None
    job_ids: set[str] = field(default_factory=set)  # of all of its submissions
    cluster: str | None = None  # if the job was sent to one by name
    turns: str | None = None  # the submission in which it shares jobs with other points; see runs/turns.py
    is_passed: bool = False  # that job has gone on to another point
    creator: Owner | None = None  # the runpack that made the folder
    is_submitting: bool = False  # sbatch may have been called, whether or not its answer is noted
    owner: Owner | None = None
    is_started: bool = False
    step: str | None = None
    outcome: str | None = None  # set once an attempt has ended
    exit_code: int | None = None
    termination: str | None = None  # why the job was told to stop
    is_cancelled: bool = False
    before_resume: History | None = None  # in case Slurm refuses the new job

    def apply(self, moment: int, event: str, details: list[str]) -> None:
        match event, details:
            case "created", [host, pid, start_time] if pid.isdecimal():
                self.creator = Owner(host, int(pid), start_time)
            case "submitting", []:
                self.is_submitting = True
            case "submitted", [job_id]:
                self.job_id = self.job_id if self.turns and self.job_id else job_id  # a task may have been quicker
                self.job_ids.add(job_id)
            case "cluster", [name]:
                self.cluster = name
            case "waiting", [name]:
                self.turns, self.job_id = name, None
            case "claimed", [name, job_id] if name == self.turns:
                self.job_id = job_id
            case "passed", [name] if name == self.turns:
                self.is_passed = True
            case "launched", [host, pid, start_time] if pid.isdecimal():
                self.owner = Owner(host, int(pid), start_time)
            case "refused", [] if self.before_resume:
                vars(self).update(vars(self.before_resume))
            case "resumed", []:
                self.before_resume = replace(self)
                self._restart()
                self.job_id, self.owner, self.is_started, self.is_cancelled = None, None, False, False
                self.cluster, self.turns, self.is_passed = None, None, False
            case "started", [number, job_id, nodes] if number.isdecimal():
                self._restart()
                self.is_started, self.job_id = True, None if job_id == "local" else job_id
                self.job_ids.add(job_id)
                self.attempts.append(Attempt(number=int(number), job_id=job_id, nodes=nodes, started=moment))
            case "step", [name]:
                self.step, self.steps = name, list(dict.fromkeys([*self.steps, name]))
            case "terminated", [reason]:
                self.termination = reason
            case "cancelled", []:
                self.is_cancelled = True
            case "ended", [outcome, code] if self.attempts and code.isdecimal():
                self.outcome, self.exit_code = outcome, int(code)
                self.attempts[-1] = self.attempts[-1].model_copy(update={"ended": moment, "outcome": outcome})

    @property
    def has_left_home(self) -> bool:
        """Whether a job may exist, or have existed."""
        return bool(self.is_submitting or self.job_id or self.owner or self.attempts)

    def _restart(self) -> None:
        self.step = self.outcome = self.exit_code = self.termination = None


def append(folder: RunFolder, event: str, *details: str) -> None:
    with folder.events.open("a") as log:
        log.write(" ".join([str(int(time.time())), event, *details]) + "\n")


def size(folder: RunFolder) -> int:
    try:
        return folder.events.stat().st_size
    except FileNotFoundError:
        return 0


def read(folder: RunFolder) -> History:
    content = folder.events.read_bytes() if size(folder) else b""
    history = History(size=len(content))
    for line in content.decode(errors="replace").split("\n")[:-1]:  # the last may be half written
        moment, *words = line.split(" ")
        if moment.isdecimal() and words:
            history.apply(int(moment), words[0], words[1:])
    return history
