"""`runpack sbatch`: freezes a launch script into the store and submits it."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from runpack.base import hostpath, process
from runpack.base.errors import RunpackError
from runpack.base.regex import Regex
from runpack.base.report import Reporter
from runpack.bundle import leases
from runpack.freeze.build import freeze
from runpack.freeze.options import BuildOptions
from runpack.freeze.script import options as sbatch_options
from runpack.freeze.script.submission import Submission
from runpack.freeze.variables import is_secret
from runpack.job import input_check, predecessors, run_files, start
from runpack.job.flags import absolute, make_flags
from runpack.job.observe import Observer
from runpack.job.prepare import prepare
from runpack.job.sites import find_home
from runpack.job.submitting_shell import SubmittingShell
from runpack.launchers import LAUNCHERS
from runpack.recipe import draft as drafts
from runpack.recipe.sbatch import Options
from runpack.recipe.template import literal
from runpack.runs import catalog, events
from runpack.runs.catalog import Run
from runpack.runs.home import Home
from runpack.runs.record import LIVE_STATES
from runpack.schedulers.queue import array_of
from runpack.schedulers.slurm_queue import QUEUE

OWN_SWITCHES = ("allow-secrets", "isolated", "dry-run")
OWN_VALUES = ("run-dir", "site", "name", "tag", "note", "cpus-per-node")
# The job has its own, or gets the frozen one.
_NOT_PASSED_ON = Regex(
    r"(SLURMD?|SRUN|PMIX?|RUNPACK|CONDA|_CE|_CONDA)_(?!EXPORT_ENV|EXE)\w+|\w+_VISIBLE_DEVICES|VIRTUAL_ENV\w*"
    r"|PATH|LD_LIBRARY_PATH|PYTHONHOME|BASH_FUNC_(module|ml|_module_raw|conda|_*conda_\w+|(micro)?mamba)\W*|_"
)


@dataclass(frozen=True)
class Submitted:
    options: Options
    run: Run | None = None
    preview: str = ""  # what to print, where nothing is submitted


def sbatch(words: Sequence[str], make_reporter: Callable[[bool], Reporter]) -> Submitted:
    """`words` are those that sbatch would get, with a few options of runpack's own among them.

    `make_reporter` is told whether they ask for detail.
    """
    if list(words[:1]) in (["-V"], ["--version"], ["--usage"]):
        return Submitted({}, preview=process.run(["sbatch", words[0]]).text)
    own, typed, rest = _read(list(words))
    wishes = _run_options(own, typed)
    if "wrap" in typed and rest:
        raise RunpackError("--wrap takes no script and no arguments", "Put them inside its quotes.")
    if not QUEUE.is_installed() and "dry-run" not in own:
        raise RunpackError(
            "sbatch is not on PATH", "To run here: runpack build --script FILE, then runpack run --local"
        )
    folder = hostpath.current_folder()
    submission = Submission.read(hostpath.absolute(rest[0], folder) if rest else None, rest[1:], typed, folder)
    default_log = "slurm-%A_%a.out" if "array" in submission.options else "slurm-%j.out"
    submission = replace(submission, options={"output": default_log} | submission.options)
    options = submission.options
    reporter = make_reporter("verbose" in options)
    reporter = _OnlyWarnings(reporter) if "quiet" in options else reporter
    keys = {"script": submission.name, "arguments": list(map(literal, rest[1:])), "isolated": "isolated" in own}
    draft, home = drafts.from_command_line(keys, LAUNCHERS), find_home(own.get("site"))
    passed, assigned = sbatch_options.exported(options, os.environ)
    passing = sbatch_options.split(options)[1]
    if "singleton" in (passing.get("dependency") or ""):
        passing["job-name"] = submission.name
    is_preview = "dry-run" in own or "test-only" in options
    with contextlib.ExitStack() as lease:
        lease.enter_context(leases.using(home.store, reporter))
        bundle = freeze(draft, BuildOptions(allow_secrets="allow-secrets" in own), home, reporter, submission)
        awaited = _awaited(passing, len(sbatch_options.array_of(options)[0]), home)
        flags = make_flags(
            **wishes,
            sbatch=sbatch_options.words_of(passing),
            env={name: value for name, value in assigned.items() if name in bundle.recipe.secrets},
            from_run=awaited[-1] if awaited else None,
            submit=True,
        ).model_copy(update={"also_from": tuple(awaited[:-1])})
        start.admit(bundle, reporter)
        prepared = prepare(
            bundle, home, flags, run_dir=absolute(own.get("run-dir")), dry_run=is_preview, reporter=reporter
        )
        if is_preview:
            script = run_files.script_of(prepared)
            return Submitted(options, preview=script if "dry-run" in own else _try_out(script))
        prepared = replace(prepared, shell=_shell(passed) if prepared.layout.host else None)
        run = start.start(input_check.checked(prepared, reporter), lease, None, reporter)
    if bundle.manifest.code:
        where = run.folder.path / ("points/N/work" if run.record.points else "work")
        reporter.note(f"What it writes inside {bundle.manifest.code[0].mount_points[0]} goes to {where}.")
    return Submitted(options, Observer(ask_queue=False).refresh(run))


def _read(words: list[str]) -> tuple[Options, Options, list[str]]:
    """runpack's options, sbatch's, and the script with its arguments."""
    typed = sbatch_options.take(words, OWN_VALUES)
    return {name: typed.pop(name) for name in (*OWN_SWITCHES, *OWN_VALUES) if name in typed}, typed, words


def _run_options(own: Options, typed: Options) -> dict[str, Any]:
    """Those that `run` has too, checked before anything is frozen."""
    wishes: dict[str, Any] = {
        name.replace("-", "_"): own.get(name) for name in ("site", "name", "note", "cpus-per-node")
    }
    wishes["tags"] = [own["tag"]] if "tag" in own else []
    make_flags(**wishes, sbatch=sbatch_options.words_of({n: v for n, v in typed.items() if n.startswith("cpus-per-")}))
    return wishes


def _shell(passed: Mapping[str, str]) -> SubmittingShell:
    of_login = {name: os.environ[name] for name in ("SHELL", "LANG", "MODULEPATH") if name in os.environ}
    kept = {name: value for name, value in {**of_login, **passed}.items() if not _NOT_PASSED_ON.fullmatch(name)}
    if "/init/" in kept.get("BASH_ENV", ""):  # a module system's, which the job has a stand-in for
        del kept["BASH_ENV"]
    secrets = {name: value for name, value in kept.items() if name.isidentifier() and is_secret(name, value)}
    return SubmittingShell({name: value for name, value in kept.items() if name not in secrets}, secrets)


def _awaited(options: Options, points: int, home: Home) -> list[str]:
    """The runs that --dependency waits for, in their order. Under sbatch, the checkout would have their files."""
    observer, awaited, live = Observer(), [], []
    clusters = (home.site.resources.options() | options).get("clusters")
    for folder in catalog.folders(home.runs) if "dependency" in options else ():
        with contextlib.suppress(RunpackError, OSError):
            run = catalog.load(folder)
            run = observer.refresh(run) if run.record.state in LIVE_STATES else run
            if run.record.job_cluster != clusters and not _is_on(run, clusters):  # ids repeat between clusters
                continue
            live += [run] if run.record.state in LIVE_STATES else []
            is_paired = run.record.points == points and "aftercorr" in (options["dependency"] or "")
            is_named = (run.record.job_id or "none") in (options["dependency"] or "") or predecessors.depends_on(
                options, run
            )
            parts = [run] if is_paired or not (run.record.points and is_named) else observer.refresh_sweep(run)[1]
            awaited += [part for part in parts if predecessors.depends_on(options, part)]
    for run in live:
        _refuse_single_turns(run, options["dependency"] or "")
    continued = {run.record.parent for run in awaited}
    awaited.sort(key=lambda run: [int(number) for number in re.findall(r"\d+", run.record.job_id or "")])
    has_files = (run for run in awaited if run.record.points or run.record.attempts or run.record.state in LIVE_STATES)
    return [str(run.folder.path) for run in has_files if run.record.id not in continued]


def _is_on(run: Run, clusters: str | None) -> bool:
    theirs = run.record.job_cluster or (run.record.submitter and run.record.submitter.cluster)
    is_anywhere = not theirs or clusters == "all" or QUEUE.is_shared(run.record.job_id or "")
    return is_anywhere or theirs in (clusters or QUEUE.cluster_name() or "").split(",")


def _refuse_single_turns(run: Run, dependency: str) -> None:
    array = array_of(run.record.job_id or "")
    names_tasks = re.search(rf":{array}_\d|aftercorr(:[\d_]+)*:{array}\b", dependency)
    if names_tasks and any(events.read(point.folder).turns for point in run.points()):
        raise RunpackError(
            f"the tasks of array {array} take turns in a few jobs, so Slurm cannot wait for single ones",
            f"Wait for all of them: --dependency=afterok:{array}",
        )


def _try_out(script: str) -> str:
    answer = process.run(["sbatch", "--test-only"], stdin=os.fsencode(script), hint="Nothing was queued.")
    return os.fsdecode(answer.stderr)


class _OnlyWarnings(Reporter):
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def warn(self, message: str) -> None:
        self._reporter.warn(message)
