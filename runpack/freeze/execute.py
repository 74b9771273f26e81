"""`runpack exec`: runs another command with the code, the image and the results of a run.

The command gets a bundle of its own, which differs from the run's only in its recipe. So it is a run like any other.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from runpack import launchers
from runpack.base.errors import RunpackError
from runpack.base.files import PathLike
from runpack.base.report import Reporter
from runpack.bundle import leases
from runpack.bundle import manifest as members
from runpack.bundle.bundle import Bundle
from runpack.credentials import secret_values
from runpack.freeze import runners
from runpack.freeze.readme import readme
from runpack.freeze.resolve import resolve
from runpack.job import follow, input_check, run_files, secrets, sequel, start, subject
from runpack.job.flags import absolute, make_flags
from runpack.job.follow import Echo
from runpack.job.latest import with_current_facts
from runpack.job.observe import Observer
from runpack.job.options import RunOptions, takes_run_options
from runpack.job.plan import params
from runpack.job.plan.shape import is_distributed, merge
from runpack.job.prepare import Prepared, prepare
from runpack.job.sites import find_home
from runpack.job.subject import Subject
from runpack.paths import trust
from runpack.recipe import draft as drafts
from runpack.recipe.command import script_position
from runpack.recipe.frozen import Recipe
from runpack.recipe.resources import Resources
from runpack.runs.catalog import Run
from runpack.runs.record import LIVE_STATES, Flags

if TYPE_CHECKING:
    from typing_extensions import Unpack


@takes_run_options
def execute(
    original: Run | Bundle | PathLike,
    command: Sequence[str],
    *,
    run_dir: PathLike | None = None,
    wait: bool = False,
    echo: Echo | None = None,
    reporter: Reporter | None = None,
    **options: Unpack[RunOptions],
) -> Run:
    """Submit `command` as a new run, or without a queue run it to its end. `options` are those of `run`."""
    reporter, asked = reporter or Reporter(), make_flags(**options)
    with ExitStack() as lease:
        prepared = _prepare(original, command, asked, run_dir, lease, reporter, dry_run=False)
        started = start.start(input_check.checked(prepared, reporter), lease, echo, reporter)
    if wait and prepared.request.scheduler.is_batch:
        started = follow.wait(started, echo, reporter)
    return started if started.record.state in LIVE_STATES else with_current_facts(started, reporter)


def preview(
    original: PathLike,
    command: Sequence[str],
    *,
    run_dir: PathLike | None,
    reporter: Reporter,
    **options: Unpack[RunOptions],
) -> str:
    """The script that `execute` would start."""
    with ExitStack() as lease:
        return run_files.script_of(_prepare(original, command, make_flags(**options), run_dir, lease, reporter, True))


def _prepare(
    original: Run | Bundle | PathLike,
    command: Sequence[str],
    asked: Flags,
    run_dir: PathLike | None,
    lease: ExitStack,
    reporter: Reporter,
    dry_run: bool,
) -> Prepared:
    if not command:
        raise RunpackError("there is no command to run", "Give it after --: runpack exec RUN -- python evaluate.py")
    for secret in secret_values.in_words(command):
        if secret.is_certain:
            raise RunpackError(
                f"the command would be frozen, and a part of it looks like a secret ({secret.name})",
                "Pass it with --env NAME=VALUE, and let the program read that variable.",
            )
    home = find_home(asked.site)
    lease.enter_context(leases.using(home.store, reporter))
    found = subject.find(original, home)
    flags = asked.model_copy(update={"arguments": ()})
    if found.run:
        flags = _after(Observer().refresh(found.run), sequel.flags_after(found.run, found, flags, home), reporter)
        home = find_home(flags.site)
        secrets.find(found.run.record.secrets, home.site, flags.env)  # refuses if one is missing
        found = subject.find(found.run, home)
    else:
        reporter.note("This is no run, so the command starts with no results. An archive's are restored by `checkout`.")
    words = (*command, *asked.arguments)
    line = runners.split(words, Path())
    line.leave_out(reporter)
    recipe = _recipe(found, line.command, flags)
    start.admit(found.bundle, reporter)
    bundle = _with_recipe(found.bundle, recipe, words)
    own = {name: text for name, text in flags.params.items() if name not in found.bundle.recipe.sweep}
    flags = flags.model_copy(update={"command": words, "params": own, "step": None})
    return prepare(bundle, home, flags, run_dir=absolute(run_dir), dry_run=dry_run, reporter=reporter)


def _after(run: Run, flags: Flags, reporter: Reporter) -> Flags:
    """The flags of a run that starts from the results of `run`, once they are whole."""
    name, state, folder = run.record.id, run.record.state, str(run.folder.path)
    if state in LIVE_STATES:
        reporter.note(f"Run {name} is still {state}. The command starts when that has succeeded.")
        flags = flags.model_copy(update={"after": (*flags.after, folder)})
    elif not run.folder.work.exists():
        raise RunpackError(
            f"run {name} has no results: it never started, or its work/ is gone",
            f"For its code and image alone: runpack exec {run.record.bundle[:12]} -- COMMAND",
        )
    elif state != "completed":
        reporter.warn(f"the state of run {name} is {state}, so its results may not be whole.")
    return flags.model_copy(update={"from_run": folder})


def _recipe(found: Subject, command: Sequence[str], flags: Flags) -> Recipe:
    typed = resolve(drafts.from_command_line({"command": list(command)}, launchers.LAUNCHERS))
    step = typed.steps[0]
    recipe = sequel.with_step(found, step, flags)
    axes = {name: text for name, text in flags.params.items() if name in recipe.sweep}
    point, *others = params.sweep_points(recipe, params.read_overrides(found.bundle.recipe, axes))
    if others:
        raise RunpackError(
            "the bundle is a sweep, and the command runs once",
            f"Name a point of one of its runs, or choose with --set {next(iter(recipe.sweep))}=VALUE.",
        )
    shape = merge(recipe.resources, found.run.record.flags.resources if found.run else Resources(), typed.resources)
    is_many = launchers.named(flags.launcher, "--launcher").distributed if flags.launcher else is_distributed(step)
    counts = {key: getattr(shape, key) if is_many else None for key in ("nodes", "procs_per_node")}
    program = PurePosixPath(step.command[script_position(step.command)]).name.removesuffix(".py")
    suffix = program if re.fullmatch(r"[\w.-]{1,40}", program) else "exec"
    return recipe.model_copy(
        update={
            # The original's name must go on meaning the original.
            "name": f"{found.run.record.name if found.run else recipe.name}-{suffix}",
            "resources": recipe.resources.model_copy(update=counts),
            "params": point | {name: value for name, value in recipe.params.items() if name not in point},
            "sweep": {},
            "metrics": {},
            "compare": recipe.compare.model_copy(update={"include": ()}),
        }
    )


def _with_recipe(original: Bundle, recipe: Recipe, command: Sequence[str]) -> Bundle:
    """A bundle in the store that shares all else with `original`. It is the user's own only if that one is."""
    store, manifest = original.store, original.manifest.model_copy(update={"name": recipe.name, "containers": {}})
    written = original.read(members.WRITTEN_RECIPE) if members.WRITTEN_RECIPE in manifest.members else b""
    rows = "".join(f"#   {row}\n" for row in shlex.join(command).splitlines())
    texts = {
        members.RECIPE: recipe.to_json(),
        members.WRITTEN_RECIPE: written + os.fsencode(f"\n# `runpack exec` ran this in place of the above:\n{rows}"),
        members.README: os.fsencode(readme(manifest, recipe)),
    }
    unused = {blob.member for blob in original.manifest.blobs} - {blob.member for blob in manifest.blobs}
    listed = {name: blob for name, blob in manifest.members.items() if name not in unused}
    listed |= {name: store.add(content) for name, content in texts.items()}
    bundle = Bundle(manifest.model_copy(update={"members": listed}).to_json(), store)
    bundle.register(original.readers, [listed[name] for name in texts])
    if trust.is_own(original):
        trust.note_built(bundle)
    return bundle
