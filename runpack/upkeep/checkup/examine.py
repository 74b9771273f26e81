"""The whole of `doctor --job`: this machine's checks, the job, and the report."""

from __future__ import annotations

import os
import platform
import secrets
import signal
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from runpack import __version__
from runpack.base import signals
from runpack.base.errors import RunpackError
from runpack.base.report import Reporter, counted
from runpack.freeze.resolve import resolve
from runpack.job.plan.header import ResourceRequest
from runpack.job.sites import find_home
from runpack.paths import placeholders
from runpack.recipe.site_edit import Addition
from runpack.runs.home import Home
from runpack.runs.record import Flags, Shape
from runpack.runtimes import table as runtimes
from runpack.runtimes.checks import Check
from runpack.schedulers.slurm import Slurm
from runpack.schedulers.slurm_client import config_of, setting_in
from runpack.schedulers.slurm_queue import QUEUE
from runpack.upkeep import doctor
from runpack.upkeep.checkup import (
    findings,
    offer,
    places,
    queued,
    runtime_findings,
    script,
    size,
    trial,
    trial_findings,
)
from runpack.upkeep.checkup.facts import Facts
from runpack.upkeep.checkup.masking import without_secrets
from runpack.upkeep.checkup.places import Place
from runpack.upkeep.checkup.trial import Trial

_SLURM_SETTINGS = ("ProctrackType", "TaskPlugin", "SelectTypeParameters", "AccountingStorageType", "PreemptMode")


@dataclass(frozen=True)
class Report:
    checks: list[Check]
    site: Addition | None = None


def examine(flags: Flags, reporter: Reporter) -> Report:
    home = find_home(flags.site)
    checks = [_versions(), *doctor.examine(home, guesses=False), *_slurm_settings(home.site.clusters(flags.resources))]
    try:
        _require_a_cluster(home)
        with signals.handling(signal.default_int_handler, signal.SIGTERM, signal.SIGHUP):
            found = _from_the_nodes(home, flags, reporter)
    except RunpackError as error:
        found = Report([Check("job", False, error.message, error.hint, required=True)])
    return Report(without_secrets([*checks, *found.checks], home.site), found.site)


def _versions() -> Check:
    python, kernel = platform.python_version(), f"{platform.release()} {platform.machine()}"
    return Check("runpack", True, f"{__version__}, Python {python}, Linux {kernel}")


def _slurm_settings(cluster: str | None) -> Iterator[Check]:
    config = config_of(cluster)
    values = {name: setting_in(config, name) for name in _SLURM_SETTINGS}
    told = [f"{name}={value}" for name, value in values.items() if value and value != "(null)"]
    told += ["SignalChildrenProcesses=yes"] if setting_in(config, "SignalChildrenProcesses") == "yes" else []
    if told:
        yield Check("Slurm settings", True, ", ".join(told))


def _require_a_cluster(home: Home) -> None:
    if not QUEUE.is_installed():
        hint = "Run this on a cluster's login node. On one machine, `runpack doctor` is the whole check."
        raise RunpackError("not submitted: there is no Slurm here", hint)
    if not QUEUE.check().ok:
        raise RunpackError("not submitted: Slurm does not work here", "Put that right, and run this again.")
    if (runtime := runtimes.named(home.site.runtime, home.site)).needs_one_machine:
        hint = "Take `runtime` out of the site file, to run under Apptainer or Singularity."
        raise RunpackError(f"not submitted: runs under {runtime.title} stay on this machine", hint)


def _from_the_nodes(home: Home, flags: Flags, reporter: Reporter) -> Report:
    token, site = secrets.token_hex(16), home.site
    chosen = size.survey(site, flags.resources)
    flags = flags.model_copy(update={"resources": chosen.resources, "submit": True})
    shape = Shape(**chosen.resources.model_dump(include=set(Shape.model_fields)))
    with ExitStack() as stack:
        # $TMPDIR may lie in a checkout, which would be frozen whole, or in a folder that the nodes lack.
        top = "/tmp" if os.access("/tmp", os.W_OK) else None
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="runpack-doctor-", dir=top)))
        draft = trial.write_project(folder / "doctor")
        stack.callback(trial.forget_project, draft)
        request = ResourceRequest(site, resolve(draft), flags, shape, 1)  # until there is a plan, or if none comes
        request = replace(request, defaults=Slurm().defaults(request.wishes, site.srun, Reporter()))
        header = script.header_of(request.wishes, token)
        gpus = f" with {counted(shape.gpus_per_node, 'GPU')} each" if shape.gpus_per_node else ""
        reporter.note(f"Asking for {counted(shape.nodes, 'node')}{gpus}, for {chosen.resources.time} at most.")
        queued.try_request(header, folder)

        marked = stack.enter_context(places.marked(home, token))
        store, runs = marked["store"].folder, marked["runs"].folder
        tried = Trial(error=RunpackError("the store or the runs cannot be written", "See their lines above."))
        if store and runs:
            tried = trial.make(draft, site, flags, store, runs, token, reporter)
        if prepared := tried.prepared:
            header = script.header_of(prepared.request.header(prepared.run.folder), token)
            stack.callback(placeholders.release, prepared.run.folder.path)
        (folder / "job.sh").write_bytes(os.fsencode(script.render(header, site, token, marked, prepared)))
        answer = queued.run(header, folder / "job.sh", _folders(marked), token, reporter)
        tried.read_results()

        facts = Facts(answer.text, token)
        checks = [findings.job(answer, facts)]
        if facts.nodes:
            checks += findings.of_places(facts, marked)
            checks += runtime_findings.of_runtime(facts, home, trial_findings.has_run(tried))
            checks += [findings.gpus(facts, chosen), findings.reach(facts, trial_findings.has_reduced(tried))]
        checks += trial_findings.of_trial(tried, facts)
    return Report(checks, offer.make(flags.site, home, facts, marked, chosen))


def _folders(marked: Mapping[str, Place]) -> list[Path]:
    return [place.folder for place in marked.values() if place.folder]
