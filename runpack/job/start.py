"""Writes a prepared run to disk, and starts it in the queue or right here."""

from __future__ import annotations

import os
import shutil
import signal
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from runpack.agent.layout import BORROWED
from runpack.base import signals
from runpack.base.errors import RunpackError
from runpack.base.report import Reporter, counted, human_size
from runpack.bundle import leases
from runpack.bundle.bundle import Bundle
from runpack.bundle.code_tar import check_code_tar
from runpack.bundle.path_kinds import kind_of
from runpack.job import agent_copy, custody, dated_code, follow, keyboard, secrets, watching, work_git
from runpack.job import submit as submitting
from runpack.job.follow import Echo
from runpack.job.keyboard import Keyboard
from runpack.job.observe import Observer, scheduler_of
from runpack.job.plan.plan import Plan
from runpack.job.plan.script import array_script, job_script
from runpack.job.prepare import Prepared
from runpack.paths import claims, lending
from runpack.paths.resolve import Layout
from runpack.runs import catalog, events
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.record import LIVE_STATES
from runpack.schedulers import foreground
from runpack.schedulers.queue import Unanswered

_LISTED = 10  # of the mounted paths in one folder


def script_of(prepared: Prepared) -> str:
    """What is submitted. For a sweep, the array's script."""
    run, request = prepared.run, prepared.request
    if not run.record.points:
        return job_script(prepared.plans[0][1])
    tasks = submitting.written_tasks(prepared)
    size = min(run.record.points, request.site.max_array_size or run.record.points)
    array = submitting.array_option(tasks or range(size), prepared)
    return array_script(request, run.record.id, run.folder, run.record.points, array, tasks)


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
        write(prepared)
        catalog.enlist(run.record.id, run.folder, prepared.home.runs)
        lease.close()
        claim_outputs(prepared)
        _announce(prepared, reporter)
        if prepared.request.scheduler.is_batch:
            submit(prepared, range(len(prepared.plans)), reporter)
            return run if run.record.points else Observer(ask_queue=False).refresh(run)
    return run_here(prepared, range(len(prepared.plans)), echo, reporter)


def write(prepared: Prepared, only: Sequence[int] | None = None) -> None:
    agent_copy.install(prepared.home.store)
    indexes = range(len(prepared.plans)) if only is None else only
    if not all(prepared.plans[index][0].folder.work.exists() for index in indexes):
        dated_code.write(prepared.bundle, prepared.run.folder.code)
        work_git.write(prepared.bundle, prepared.run.folder.code)
        if prepared.layout.lent:
            lending.write(prepared.layout.lent, prepared.run.folder.lent)
        if prepared.parent_code:
            prepared.parent_code.write(prepared.run.folder.code)
        for bundle, other in prepared.other_parents.items():
            other.write(prepared.run.folder.code, f"{bundle}-")
    for index in indexes:
        run, plan = prepared.plans[index]
        write_files(plan, job_script(plan))
        if run.record.point and only is None:  # nobody can see a point before its sweep has a record
            run.folder.record.write_bytes(run.record.to_json(indent=None))
        else:
            run.save()
    whole = prepared.run
    whole.folder.log.parent.mkdir(exist_ok=True)  # or Slurm kills the job without a word
    if whole.record.points:
        whole.folder.script.write_bytes(os.fsencode(script_of(prepared)))
        whole.save()
    if prepared.job_ids:
        whole.folder.job_ids.write_text(prepared.job_ids)
    if prepared.shell:
        prepared.shell.save(whole.folder, prepared.request.scheduler.environment({}))
    prepared.layout.make_folders()
    watching.enrol(whole, prepared.request, prepared.home, is_new=only is None)


def write_files(plan: Plan, script: str) -> None:
    folder = plan.point.folder
    for needed in (folder.path, folder.private, *([folder.config] if len(plan.files) > 1 else [])):
        needed.mkdir(parents=True, exist_ok=True)
    for path, text in (*plan.files.items(), (folder.script, script)):
        path.write_bytes(os.fsencode(text))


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
    submitting.submit(prepared, indexes, secrets.into(inherited, _secret_values(prepared)), reporter)


def run_here(prepared: Prepared, indexes: Sequence[int], echo: Echo | None, reporter: Reporter) -> Run:
    """One point after another, in the foreground. Ctrl-C stops the one that runs and cancels the rest."""
    env = secrets.into(prepared.request.scheduler.environment({}), _secret_values(prepared))
    reads_on_demand = prepared.request.scheduler.is_one_machine and not prepared.request.runtime.reads_ahead
    waiting = [prepared.plans[index][0] for index in indexes]
    foreground.announce(list(dict.fromkeys(run.folder for run in (prepared.run, *waiting))), os.getpid())
    try:
        with signals.handling(signal.default_int_handler, signal.SIGTERM, signal.SIGHUP):
            for earlier in prepared.waits_for:
                if (state := follow.wait(earlier, None, reporter).record.state) != "completed":
                    raise RunpackError(f"--after {earlier.record.id}: that run's state is {state}")
            while waiting:
                run = waiting.pop(0)
                if prepared.run.record.points:
                    reporter.note(f"Point {run.record.id}")
                if not events.read(run.folder).is_cancelled:
                    with keyboard.connected(bool(echo), reads_on_demand) as keys:
                        _run_one(run, env, keys, echo, reporter)
    finally:
        for run in waiting:
            events.append(run.folder, "cancelled")
        finished = Observer().refresh(catalog.load(prepared.run.folder))
    return finished


def _run_one(run: Run, env: dict[str, str], keys: Keyboard, echo: Echo | None, reporter: Reporter) -> None:
    tail = follow.new_output(run)
    prompts = {"SLURM_UNBUFFEREDIO": "1"} if keys.is_connected and scheduler_of(run).queue else {}  # or srun holds them
    child = foreground.start(run.folder, env | prompts, keys.for_job)
    foreground.announce([run.folder], child.pid)
    try:
        while child.poll() is None:
            time.sleep(0.05)
            keys.pass_on()
            follow.relay(tail, echo)
        follow.relay(tail, echo)
    except BaseException:
        reporter.note(f"Stopping run {run.record.id}.")
        events.append(run.folder, "cancelled")
        child.terminate()
        with signals.handling(signals.do_nothing, signal.SIGINT):  # the agents kill whatever lingers, within seconds
            child.wait()
        raise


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


def _announce(prepared: Prepared, reporter: Reporter) -> None:
    record, manifest = prepared.run.record, prepared.bundle.manifest
    code = human_size(sum(blob.size for root in manifest.code for blob in root.blobs))
    gpus = f", {counted(record.shape.gpus_per_node, 'GPU')} a node" if record.shape.gpus_per_node else ""
    reporter.note(f"Run {record.id}: {record.name}, {record.shape} processes{gpus}")
    reporter.note(f"folder: {prepared.run.folder.path} ({code} of code, then logs and outputs)")
    show_access(prepared.bundle, prepared.layout, record.secrets, reporter)
    for warning in work_git.warnings(prepared.bundle):
        reporter.warn(warning)


def show_access(bundle: Bundle, layout: Layout, secret_names: Sequence[str], reporter: Reporter) -> None:
    """All that a bundle gets of the host."""
    if layout.host:
        reporter.note("sees: your home and this machine's data, as a plain job does")
    lent = {item.path for item in layout.lent if not item.link or item.link.startswith(BORROWED)}
    tops = sorted(path for path in lent if os.path.dirname(path) not in lent)
    if names := tops if len(bundle.manifest.code) > 1 else [path.partition("/")[2] for path in tops]:
        more = f" and {len(names) - _LISTED:,} more" * (len(names) > _LISTED)
        reporter.note(f"lent by the checkout: {', '.join(names[:_LISTED])}{more}; changes stay in the run's folder")
    for verb, read_only in (("reads", True), ("may write", False)):
        sources = list(
            dict.fromkeys(b.source for b in layout.shared if b.read_only == read_only and not kind_of(b).is_stand_in)
        )
        folders = Counter(map(os.path.dirname, sources))
        for text in dict.fromkeys(
            source if (count := folders[folder := os.path.dirname(source)]) <= _LISTED else f"{count} paths in {folder}"
            for source in sources
        ):
            reporter.note(f"{verb}: {text}")
    if secret_names:
        reporter.note(f"secrets: {', '.join(secret_names)}")


def _secret_values(prepared: Prepared) -> dict[str, str]:
    return {**(prepared.shell.secret_values() if prepared.shell else {}), **prepared.secret_values}
