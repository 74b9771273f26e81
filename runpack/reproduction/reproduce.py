"""`runpack reproduce`: repeats a run, and says whether it came out the same."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from runpack.base.errors import RunpackError
from runpack.base.files import PathLike, is_within
from runpack.base.report import Reporter, counted
from runpack.bundle import leases
from runpack.bundle.path_kinds import kind_of
from runpack.credentials.names import may_be_secret
from runpack.job import follow, input_check, run_files, secrets, start
from runpack.job.cancel import cancel
from runpack.job.flags import absolute, make_flags, repeated_resources
from runpack.job.follow import Echo
from runpack.job.options import RunOptions, takes_run_options
from runpack.job.plan import params
from runpack.job.prepare import Prepared, prepare
from runpack.job.run_paths import with_pinned_paths
from runpack.job.sites import find_home
from runpack.job.subject import in_store
from runpack.job.submitting_shell import SubmittingShell
from runpack.launchers import total
from runpack.paths import trust
from runpack.recipe.frozen import Recipe
from runpack.recipe.resources import Resources
from runpack.reproduction import experiment, withheld
from runpack.reproduction.arrangement import Arranger
from runpack.reproduction.differences import Difference, drift
from runpack.reproduction.experiment import Experiment
from runpack.reproduction.file_results import Outcome
from runpack.reproduction.log_lines import with_log_lines
from runpack.reproduction.metric_results import Verdict, leading_metric
from runpack.reproduction.noted_paths import NotedPaths
from runpack.reproduction.stand_ins import PrivateLayout
from runpack.reproduction.verdict import Comparison, compare
from runpack.runs import catalog
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.home import Home
from runpack.runs.record import Flags, Record
from runpack.runs.results import metrics
from runpack.runs.results.clocks import Occasion
from runpack.runs.results.compared import ComparedFiles
from runpack.runs.results.curves import PRINTED

if TYPE_CHECKING:
    from typing_extensions import Unpack

Consent = Callable[[Sequence[str]], bool]


@dataclass(frozen=True)
class Reproduction:
    original: Record
    run: Run
    comparison: Comparison
    drift: Sequence[Difference]

    @property
    def verdict(self) -> Verdict:
        return self.comparison.verdict


@takes_run_options
def reproduce(
    reference: Run | PathLike,
    *,
    first: int | None = None,
    rtol: float | None = None,
    ignore: Sequence[str] = (),
    run_dir: PathLike | None = None,
    consent: Consent | None = None,
    echo: Echo | None = None,
    reporter: Reporter | None = None,
    **options: Unpack[RunOptions],
) -> Reproduction:
    """Repeat a run or an exported archive, and wait for it. `options` are those of `run`, and beat the original's.

    `consent` is shown the secrets that someone else's archive would get.
    """
    reporter = reporter or Reporter()
    original, home, asked = _open(reference, make_flags(**options), reporter)
    outcome, recipe = original.ended(), _judging(original.bundle.recipe, ignore)
    stopper = _Stopper(original, first, echo, reporter) if first else None
    if not outcome.curves.named and not outcome.record.outputs:
        reporter.warn(f"run {outcome.record.id} has no metrics and no output files, so there is nothing to compare.")

    with ExitStack() as lease:
        lease.enter_context(leases.using(home.store, reporter))
        prepared, layout = _prepare(original, home, asked, run_dir, reporter)
        if not original.is_own:
            _ask(prepared, asked, consent)
        prepared = input_check.checked(prepared, reporter, layout.inputs)
        name = asked.name or f"repeat-of-{outcome.record.id}"  # so that the original's name goes on meaning that one
        prepared = input_check.with_facts(prepared, reproduces=outcome.record.id, name=name)
        _warn_of_drift(original, prepared, reporter)
        if stopper:
            stopper.folder = prepared.run.folder
        run = start.start(prepared, lease, stopper or echo, reporter)
    if prepared.request.scheduler.is_batch:
        try:
            run = follow.wait(run, stopper or echo, reporter)
        except KeyboardInterrupt:
            reporter.note(f"\nThe job goes on. For the verdict: runpack diff {original.label} {run.record.id}")
            raise

    repeated = experiment.of_run(run, home, reporter)
    comparison = compare(outcome, repeated.ended(), recipe, first, rtol)
    comparison = with_log_lines(comparison, outcome, repeated.ended(), run.folder, recipe)
    return Reproduction(outcome.record, repeated.run or run, comparison, drift(original, repeated))


def preview(reference: PathLike, *, run_dir: PathLike | None, reporter: Reporter, **options: Unpack[RunOptions]) -> str:
    """The script that `reproduce` would start."""
    original, home, asked = _open(reference, make_flags(**options), reporter)
    with leases.using(home.store, reporter):
        return run_files.script_of(_prepare(original, home, asked, run_dir, reporter, dry_run=True)[0])


def points_of_archive(reference: str, site: PathLike | None, reporter: Reporter) -> list[str]:
    """If this is the archive of a sweep, how to name each point that has completed. The others allow no verdict."""
    home = find_home(os.fspath(site) if site else None)
    if not (os.path.isfile(reference) and (sweep := experiment.find(reference, home)).size):
        return []
    points = (sweep.point(index, home) for index in range(sweep.size))
    if not (completed := [point.label for point in points if point.ended().record.state == "completed"]):
        raise RunpackError(f"no point of the sweep in {reference} has completed", f"To repeat one, name {reference}:0")
    reporter.note(
        f"{reference} is a sweep of {counted(sweep.size, 'point')}. The {len(completed):,} that completed are "
        f"repeated in turn. For one alone, name {completed[0]}"
    )
    return completed


def _open(reference: Run | PathLike, asked: Flags, reporter: Reporter) -> tuple[Experiment, Home, Flags]:
    home = find_home(asked.site)
    original = experiment.find(reference.folder.path if isinstance(reference, Run) else reference, home, reporter)
    record = original.ended().record
    if original.is_own and record.flags.site and not asked.site:
        home = Home(record.site)
    return original, home, with_pinned_paths(asked, original.bundle, home, reporter)


def _prepare(
    original: Experiment, home: Home, asked: Flags, run_dir: PathLike | None, reporter: Reporter, dry_run: bool = False
) -> tuple[Prepared, PrivateLayout]:
    record, bundle = original.ended().record, in_store(original.bundle, home.store)
    flags = _flags(original, asked, home)
    start.admit(bundle, reporter)
    run_id = catalog.new_id(absolute(run_dir))
    folder = RunFolder(absolute(run_dir) or home.runs / run_id)
    taken = [str(original.run.folder.path)] if original.run else []
    taken += [b.source for b in record.bindings if (kind_of(b).is_input or kind_of(b).is_per_run) and run_dir]
    for path in taken:
        if is_within(os.path.realpath(folder.path), os.path.realpath(path)):
            raise RunpackError(f"{folder.path} is inside {path}, which the original used", "Choose another --run-dir.")
    is_trusted = original.is_own and trust.is_own(bundle)
    noted = NotedPaths(original, bundle, home, is_trusted, folder, reporter)
    declared = asked.model_copy(update={"paths": noted.take_moves(asked.paths)})
    layout = Arranger(original, bundle, home, declared, folder, reporter).arrange()
    if not is_trusted:
        on_host = [binding for binding in layout.shared if not is_within(binding.source, folder.path)]
        named = {binding.name for binding in record.bindings} | {path.name for path in bundle.manifest.paths}
        used = [b.source for b in record.bindings if not kind_of(b).is_link_target]
        used += [known.path for known in record.inputs.values()]
        command = f"runpack reproduce {original.label}"
        trust.check(on_host, named, [*declared.paths.values(), *(used if original.is_own else ())], home, command)
    layout = noted.added_to(layout)
    prepared = prepare(
        bundle,
        home,
        flags,
        run_dir=folder.path,
        run_id=run_id,
        globs=record.globs,
        layout=layout,
        dry_run=dry_run,
        reporter=reporter,
    )
    if bundle.recipe.script:
        shell = SubmittingShell.saved(original.run.whole_folder) if original.run and is_trusted else None
        prepared = replace(prepared, shell=shell and shell.without_network(), job_ids=_job_ids(original))
    return prepared, layout


def _job_ids(original: Experiment) -> str:
    """An archive has only the id that the queue showed, which for a task of an array is not its own number."""
    file, attempts = original.run and original.run.folder.job_ids, original.ended().record.attempts
    text = file.read_text() if isinstance(file, Path) and file.is_file() else ""
    text = text or "".join(attempt.job_id.partition("_")[0] for attempt in attempts[:1])
    return text if re.fullmatch(r"\d+( \d*)?\n?", text, re.ASCII) else ""


def _flags(original: Experiment, asked: Flags, home: Home) -> Flags:
    record = original.ended().record
    old = record.flags
    if not original.is_own:  # the rest describes another cluster, or could name programs and files on this host
        needs = Resources(**{key: getattr(old.resources, key) for key in ("time", "mem", "cpus_per_node")})
        kept = {key: getattr(old, key) for key in ("launcher", "params", "env", "arguments", "step", "point")}
        old, asked = withheld.put_back(Flags(resources=needs, **kept), asked, home.site.env)
    point = old.point if record.point_index is None else record.point_index
    if record.parent and not (asked.from_run or original.is_own):
        raise RunpackError(
            f"run {record.id} continued run {record.parent}, whose checkpoints are not in {original.label}",
            "Reproduce that one first, and name the result with --from RUN.",
        )
    parent = old.from_run if old.from_run and os.path.isabs(old.from_run) else record.parent
    # Any other name would reach the program as a plain variable, with no question asked.
    hidden = [name for name in record.secrets if name in original.bundle.recipe.secrets or may_be_secret(name)]
    if point is not None:
        point = params.same_point(original.bundle.recipe, point, record.flags.params, asked.params)
    changes = total.repeated(original.bundle.recipe.steps, record.shape, asked.resources)
    combined = {
        "resources": repeated_resources(old.resources, record.shape, changes),
        "params": old.params | asked.params,
        "env": old.env | secrets.find(hidden, home.site, asked.env) | asked.env,
        "paths": old.paths | asked.paths,
        "path_runs": {name: run for name, run in old.path_runs.items() if name not in asked.paths} | asked.path_runs,
        "arguments": old.arguments + asked.arguments,
        "point": point,
        "from_run": asked.from_run or parent,
        "after": asked.after,
        "tags": asked.tags,
        "note": asked.note,
        "local": asked.local or (old.local and not asked.submit),
        "submit": asked.submit or (old.submit and not asked.local),
    }
    return Flags.model_validate({name: value or getattr(old, name) for name, value in asked} | combined)


def _ask(prepared: Prepared, asked: Flags, consent: Consent | None) -> None:
    """What the user has just typed needs no question."""
    requests = [f"the secret {name}" for name in prepared.secret_values if name not in asked.env]
    if requests and not (consent and consent(requests)):
        raise RunpackError(
            f"the archive's program would get {', '.join(requests)}, and that was not allowed",
            "Read it first with `runpack inspect` and `runpack checkout`. To allow it, add --yes.",
        )


def _warn_of_drift(original: Experiment, prepared: Prepared, reporter: Reporter) -> None:
    """Before the job, which may take days."""
    planned = Experiment(prepared.run.record.id, prepared.bundle, Outcome(prepared.run.record))
    for difference in drift(original, planned):
        reporter.warn("\n  ".join([f"{difference.topic}: {difference.summary}", *difference.details]))


def _judging(recipe: Recipe, ignore: Sequence[str]) -> Recipe:
    """A frozen recipe cannot be edited, so its rules for a verdict can be eased from outside."""
    compared = recipe.compare.model_copy(update={"exclude": (*recipe.compare.exclude, *ignore)})
    judging = recipe.model_copy(update={"compare": compared})
    ComparedFiles(judging)  # a bad pattern is refused before the job
    return judging


class _Stopper:
    """Passes the job's output on, and stops the job once it has given enough values."""

    def __init__(self, original: Experiment, first: int, echo: Echo | None, reporter: Reporter) -> None:
        self.folder: RunFolder | None = None  # of the job, for as long as it is to be stopped
        self._recipe, self._echo, self._reporter = original.bundle.recipe, echo, reporter
        curves = original.ended().curves
        if not (leader := leading_metric(curves, self._recipe)):
            raise RunpackError(
                f"--first needs a metric from the logs, and {original.label} has none",
                "Have the program print a number with its name, such as loss=0.3.",
            )
        self._leader, self._enough = leader, min(first, len(curves.named[leader]))

    def __call__(self, output: bytes) -> None:
        if self._echo:
            self._echo(output)
        if not self.folder:
            return
        logs = metrics.logs_of(self.folder, self._recipe)
        so_far = metrics.from_logs(logs, self._recipe, Occasion(), whole_lines=True).named
        if len(so_far.get(self._leader.removesuffix(PRINTED), ())) >= self._enough:
            self._reporter.note(f"Stopping the job after {counted(self._enough, 'value')} of {self._leader}.")
            cancel(catalog.load(self.folder))
            self.folder = None
