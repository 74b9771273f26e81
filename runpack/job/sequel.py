"""What another command takes over from a run or a bundle, under `exec` and `shell`."""

from __future__ import annotations

import os

from runpack import launchers
from runpack.base.errors import RunpackError
from runpack.bundle.path_kinds import kind_of
from runpack.credentials.names import looks_secret
from runpack.job import secrets
from runpack.job.flags import FOR_ONE_SUBMISSION
from runpack.job.plan import params
from runpack.job.plan.shape import merge, require_step, script_shape
from runpack.job.subject import Subject, refuse_sweep
from runpack.recipe.frozen import Recipe, Step
from runpack.recipe.resources import Resources
from runpack.runs.catalog import Run
from runpack.runs.home import Home
from runpack.runs.record import Flags


def with_step(subject: Subject, step: Step, flags: Flags) -> Recipe:
    """The recipe with `step` in place of its own, and as one point of its sweep."""
    recipe = subject.bundle.recipe
    # The background steps do not run, but a config may name them.
    idle = {"when": "false", "nodes": None, "launcher": launchers.DEFAULT, "launcher_options": ()}
    others = (other.model_copy(update=idle) for other in recipe.steps if other.background and other.name != step.name)
    return recipe.model_copy(
        update={
            "steps": (*others, step.model_copy(update={"env": _variables(recipe, flags.step) | step.env})),
            "resources": _resources(recipe),
            "script": None,
            "requeue": None,
            "stall_limit": None,
            "max_parallel": None,
            "sweep": {name: (value,) for name, value in _point(subject.run, recipe).items()} or recipe.sweep,
        }
    )


def flags_after(run: Run, subject: Subject, asked: Flags, home: Home) -> Flags:
    """Those that were asked for, on top of the run's that say what its program saw and where it may run."""
    record, manifest = run.record, subject.bundle.manifest
    refuse_sweep(run)
    if asked.from_run:
        raise RunpackError(f"the command gets the results of run {record.id} already", "Leave out --from.")
    if run.folder.record.stat().st_uid != os.getuid():  # a stranger's flags could name any path or program
        return asked.model_copy(update={"params": _params(run, subject) | asked.params})
    old = record.flags
    # One that does not look like a secret would travel as a plain variable.
    given = {n: value for n, value in secrets.available(record.secrets, home.site).items() if looks_secret(n, value)}
    outputs = {"output", *(key for p in manifest.paths if kind_of(p).is_per_run for key in (p.name, p.path))}
    paths = {name: path for name, path in old.paths.items() if name not in outputs or name in old.path_runs}
    paths.pop("output", None)  # that was copied into its own
    lasting = [o for o in old.resources.sbatch if o.partition("=")[0] not in (*FOR_ONE_SUBMISSION, "--job-name")]
    resources = merge(old.resources.model_copy(update={"nodes": None, "procs_per_node": None}), asked.resources)
    return asked.model_copy(
        update={
            "resources": resources.model_copy(update={"sbatch": (*lasting, *asked.resources.sbatch)}),
            "params": _params(run, subject) | asked.params,
            "env": old.env | given | asked.env,
            "paths": paths | asked.paths,
            "path_runs": {n: other for n, other in old.path_runs.items() if n in paths and n not in asked.paths},
            "isolated": asked.isolated or not record.home,
            "site": asked.site or old.site,
            "runtime": asked.runtime or old.runtime,
            "step": asked.step or old.step,
        }
    )


def _params(run: Run, subject: Subject) -> dict[str, str]:
    return {name: text for name, text in run.record.flags.params.items() if name not in subject.bundle.recipe.sweep}


def _point(run: Run | None, recipe: Recipe) -> dict[str, object]:
    if not run or not recipe.sweep:
        return {}
    record = run.record
    points = params.sweep_points(recipe, params.read_overrides(recipe, record.flags.params))
    return points[record.flags.point or record.point_index or 0]


def _variables(recipe: Recipe, chosen: str | None) -> dict[str, str]:
    """Those of the step that is chosen, or of the only one."""
    steps = {step.name: step for step in recipe.steps if not step.background}
    if chosen:
        require_step(chosen, steps)
    return steps[chosen or next(iter(steps))].env if chosen or len(steps) == 1 else {}


def _resources(recipe: Recipe) -> Resources:
    """A launch script has them in its header."""
    if not recipe.script:
        return recipe.resources
    options, shape = recipe.script.options, script_shape(recipe.script)
    plain = {key: options.get(key) for key in ("account", "partition", "qos", "constraint", "time", "mem")}
    cpus = options.get("cpus-per-task") or ""
    written = {"nodes": shape.nodes, "gpus_per_node": shape.gpus_per_node, **plain}
    written["cpus_per_node"] = int(cpus) * shape.procs_per_node if cpus.isdecimal() else None
    return merge(Resources().model_copy(update=written), recipe.resources)
