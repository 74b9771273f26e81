"""Submits the job, waits for it, and brings back what it printed. The job never outlives this."""

from __future__ import annotations

import contextlib
import getpass
import os
import re
import signal
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from runpack.base import process, signals
from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.recipe.sbatch import Options
from runpack.runs.record import LIVE_STATES
from runpack.schedulers.queue import QueuedJob
from runpack.schedulers.slurm import Slurm
from runpack.schedulers.slurm_client import addressed_to, ask
from runpack.schedulers.slurm_queue import QUEUE

_RAREST_QUESTION = 20.0  # seconds
_LATE_FILES = 10  # seconds for which a file that a node has written may stay unseen here
_TIME_TO_END = 60


@dataclass(frozen=True)
class Answer:
    job_id: str
    text: str
    ending: str | None  # Slurm's, such as timeout, if the script did not reach its end


def try_request(header: Options, folder: Path) -> None:
    """Raise Slurm's refusal now, and not after the minutes that packing an environment can take."""
    script = folder / "request.sh"
    script.write_bytes(os.fsencode("\n".join(["#!/bin/bash", *Slurm().header(header), "true", ""])))
    if process.run(["sbatch", "--test-only", script], env=Slurm().environment(header), check=False).code:
        with _Job(header).submitted(script):  # a test also fails while nodes are only down
            pass


def run(header: Options, script: Path, folders: Sequence[Path], token: str, reporter: Reporter) -> Answer:
    """`folders` are those in which the job may leave its answers."""
    job = _Job(header)
    with job.submitted(script):
        reporter.note(f"Submitted as job {job.id}. Ctrl-C cancels it.")
        fetched, reason, running_since, pause, next_question = "", None, None, 1.0, 0.0
        while not ((ended := _read(folders, "ended")) or fetched):
            if time.monotonic() >= next_question:
                pause = min(pause * 1.3, _RAREST_QUESTION)
                next_question = time.monotonic() + pause
                if not job.is_live():
                    break
                if job.last and job.last.waits_for not in (reason, None):
                    reason = job.last.waits_for
                    reporter.note(f"Job {job.id} is waiting in the queue ({reason}).")
                if job.last and job.last.state == "running" and not running_since:
                    running_since = time.monotonic()
                    reporter.note(f"Job {job.id} is running.")
                elif running_since and not _read(folders, "started"):
                    fetched = job.fetch(f"/tmp/runpack-doctor-{token}")
            time.sleep(0.2)
        deadline = time.monotonic() + _LATE_FILES
        while not (ended or fetched) and job.may_have_completed and time.monotonic() < deadline:
            time.sleep(0.5)
            ended = _read(folders, "ended")
        if ended:
            job.await_end(_LATE_FILES)
        ending = (job.last.cause or job.last.state) if job.last else "unknown"
        text = ended or fetched or _read(folders, "facts") or _read(folders, "started")
        return Answer(job.id, text, None if ended or fetched else ending)


class _Job:
    def __init__(self, header: Options) -> None:
        self.id = ""
        self._cluster = header.get("clusters")
        self.last: QueuedJob | None = None
        self._header, self._is_over = header, False

    @contextlib.contextmanager
    def submitted(self, script: Path) -> Iterator[None]:
        try:
            self.id, self._cluster = QUEUE.submit(script, {}, [], Slurm().environment(self._header))
            yield
        except RunpackError as error:
            raise (error if self.id else _with_accounts(error)) from None
        finally:
            with signals.handling(signals.do_nothing, signal.SIGINT):
                self._cancel()

    def is_live(self) -> bool:
        """A controller that is silent for a moment says nothing about its jobs."""
        if (jobs := QUEUE.at(self._cluster).states()) is not None:
            self.last = jobs.get(self.id)
            self._is_over = not self.last or self.last.state not in (*LIVE_STATES, "unknown")
        return not self._is_over

    @property
    def may_have_completed(self) -> bool:
        return not self.last or self.last.state == "completed"

    def await_end(self, seconds: float) -> None:
        deadline, pause = time.monotonic() + seconds, 0.2
        while self.is_live() and time.monotonic() < deadline:
            time.sleep(pause := pause * 1.5)

    def fetch(self, file: str) -> str:
        """Read what the job's script has left on its own node, if it is there yet."""
        nodes = self._header["nodes"]
        step = [f"--jobid={self.id}", "--overlap", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
        read = 'file=$0-$SLURMD_NODENAME; if test -O "$file"; then cat "$file"; fi'  # nodes may share /tmp
        return ask("srun", *addressed_to(self._cluster), *step, "--chdir=/", "sh", "-c", read, file) or ""

    def _cancel(self) -> None:
        if not self.id:  # sbatch may have been interrupted after the controller took the job
            ask("scancel", *addressed_to(self._cluster), f"--name={self._header['job-name']}", f"--user={os.getuid()}")
        elif not self._is_over:
            QUEUE.at(self._cluster).cancel([self.id])
            self.await_end(_TIME_TO_END)  # or it would write to folders that are being removed


def _read(folders: Sequence[Path], name: str) -> str:
    for folder in folders:
        with contextlib.suppress(OSError):
            if name in os.listdir(folder):  # listing, unlike stat, gets past NFS's cache
                return (folder / name).read_bytes().decode(errors="replace")
    return ""


def _with_accounts(refusal: RunpackError) -> RunpackError:
    """Sites word the demand for an account in many ways."""
    if not re.search(r"(?i)account(?!ing/QOS)|project", refusal.message):
        return refusal
    listed = ask("sacctmgr", "-nP", "show", "associations", f"user={getpass.getuser()}", "format=Account") or ""
    accounts = ", ".join(dict.fromkeys(filter(None, listed.splitlines())))
    yours = f" Yours: {accounts}." if accounts else ""
    return RunpackError(refusal.message, f"Name one that may use the partition: runpack doctor --job -A NAME.{yours}")
