"""Takes a folder for a prepared run, and starts it in the queue or right here."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.bundle import leases
from runpack.bundle.bundle import Bundle
from runpack.bundle.code_tar import check_code_tar
from runpack.job import (
    briefing,
    custody,
    here,
    run_files,
    secrets,
)
from runpack.job import submit as submitting
from runpack.job.follow import Echo
from runpack.job.observe import Observer
from runpack.job.prepare import Prepared
from runpack.paths import claims
from runpack.runs import catalog, events
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.record import LIVE_STATES
from runpack.schedulers import foreground
from runpack.schedulers.queue import Unanswered


def admit(bundle: Bundle, reporter: Reporter) -> None:
    """Bring a bundle into the store. A job unpacks its code on the host, so that is checked first."""
    with leases.using(bundle.store, reporter):
        bundle.unpack(reporter)
    for root in bundle.manifest.code:
        if not bundle.store.recall("safe-code", root.tar.sha256):
            check_code_tar(bundle.store.path(root.tar))
            bundle.store.remember("safe-code", root.tar.sha256, True)


def start(prepared: Prepared, lease: ExitStack, echo: Echo | None, reporter: Reporter) -> Run:
    """Create the run folder, then submit the run or run it to its end.

    `lease` holds the store until the run's record does, and not for the days that the run may take.
    """
    run = prepared.run
    with _new_folder(prepared):
        custody.take(prepared)
        run_files.write(prepared)
        catalog.enlist(run.record.id, run.folder, prepared.home.runs)
        lease.close()
        claim_outputs(prepared)
        briefing.announce(prepared, reporter)
        if prepared.request.scheduler.is_batch:
            submit(prepared, range(len(prepared.plans)), reporter)
            return run if run.record.points else Observer(ask_queue=False).refresh(run)
    return here.run_points(prepared, range(len(prepared.plans)), echo, reporter)


def claim_outputs(prepared: Prepared) -> None:
    awaited = [run.folder for run in prepared.waits_for]

    def is_rival(folder: RunFolder) -> bool:
        return folder not in awaited and Observer().refresh(catalog.load(folder)).record.state in LIVE_STATES

    for binding in prepared.layout.written_in_place:
        if rival := claims.claim(binding.source, prepared.run.folder, prepared.home.runs, is_rival):
            other = catalog.load(rival).record.id
            raise RunpackError(
                f"run {other} is writing to {binding.source}",
                f"Choose another folder, queue behind it with --after {other}, or stop it: runpack cancel {other}",
            )


def submit(prepared: Prepared, indexes: Sequence[int], reporter: Reporter) -> None:
    inherited = prepared.request.scheduler.environment(prepared.request.header(prepared.run.folder))
    submitting.submit(prepared, indexes, secrets.into(inherited, prepared.all_secret_values), reporter)


@contextmanager
def _new_folder(prepared: Prepared) -> Iterator[None]:
    """Takes the run's folder, and removes it again if the run is refused."""
    folder = prepared.run.folder
    existed = folder.path.exists()
    if _is_abandoned(folder):
        shutil.rmtree(folder.path)
    try:
        if folder.path.exists() and any(folder.path.iterdir()):
            raise FileExistsError
        folder.private.mkdir(parents=True)  # of two runs that race for one folder, this stops one
    except (FileExistsError, NotADirectoryError):
        hint = f"Continue it with `runpack resume {folder.path}`, or" if folder.record.exists() else "Empty it, or"
        raise RunpackError(f"the run folder {folder.path} is not empty", f"{hint} choose another --run-dir.") from None
    try:
        foreground.announce([folder], os.getpid(), "created")
        yield
    except (RunpackError, OSError) as error:
        if not (events.read(folder).job_id or isinstance(error, Unanswered)):  # a queued job needs its folder
            shutil.rmtree(folder.path, ignore_errors=True)
            if existed:
                folder.path.mkdir(exist_ok=True)
            if (link := prepared.home.runs / prepared.run.record.id).is_symlink():
                link.unlink()
        raise


def _is_abandoned(folder: RunFolder) -> bool:
    """Whether a runpack was killed while it wrote this folder, before there could be a job."""
    if not folder.private.is_dir():
        return False
    history = events.read(folder)
    if not history.creator:
        return list(folder.path.iterdir()) == [folder.private] and time.time() - folder.private.stat().st_mtime > 1
    return foreground.is_alive(history.creator) is False and not history.has_left_home
