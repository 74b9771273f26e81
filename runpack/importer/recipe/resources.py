"""Sorts the #SBATCH and srun options into the recipe's and the site's."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from typing import Any

import pydantic

from runpack.importer.launch.found import Launch
from runpack.importer.recipe.shape import RANK_A_TASK, Shape, launcher_of
from runpack.importer.recipe.yamltext import Missing
from runpack.importer.remarks import Notes
from runpack.importer.script import Script
from runpack.recipe import counts, sbatch
from runpack.recipe.resources import PLAIN_KEYS, Resources
from runpack.recipe.settings import Requeue

Keys = dict[str, Any]

_OF_THE_SITE = frozenset(
    "account partition qos constraint reservation exclude nodelist mail-type mail-user licenses prefer wckey".split()
)
_READ_ELSEWHERE = counts.OPTIONS | set(
    "array chdir container-image container-mounts container-name container-workdir environment export image job-name "
    "signal volume workdir".split()
)
_ABOUT_LOGS = ("output", "error", "open-mode")
_SRUN_OPTIONS_OF_THE_SITE = ("mpi", "cpu-bind", "mem-bind", "distribution", "network", "hint", "gpu-bind")


def sort(script: Script, launches: Sequence[Launch], shape: Shape, notes: Notes) -> tuple[Keys, Keys]:
    """The recipe's keys, and the site's."""
    options, lines = dict(script.header.options), script.header.lines
    if gres := options.pop("gres", None):
        others = [item for item in gres.split(",") if not counts.GPU_GRES.fullmatch(item)]
        options |= {"gres": ",".join(others)} if others else {}
    own, site = _counts(shape, launches), Keys()
    if cpus := _cpus_per_node(script, launches, shape):
        own["cpus_per_node"] = min(cpus, 1_000_000)
    if shape.job.gpu_type:
        own["gpu_type"] = shape.job.gpu_type
    for name in counts.OPTIONS & options.keys():
        if not re.fullmatch(
            r"([\w.-]+:)?[0-9]{1,6}" if "gpus" in name else r"[0-9]{1,6}(-[0-9]+)?", options[name] or ""
        ):
            notes.say(lines[name], "required", f"--{name}={options[name]} is no number; check `resources`.")
    for finding in script.header.findings:
        if finding.rule == "bad-directive":
            notes.say(finding.line, "required", f"This #SBATCH is left out: {finding.problem}.")
    for name, value in options.items():
        if name in _ABOUT_LOGS:
            notes.say(lines[name], "dropped", f"--{name}: logs go to the run folder")
        elif name in ("get-user-env", "parsable", "quiet"):
            notes.say(lines[name], "dropped", f"--{name}")
        elif name in sbatch.RESERVED.keys() - _READ_ELSEWHERE:
            notes.say(lines[name], "todo", f"--{name} is left out; use {sbatch.RESERVED[name]}.")
        elif name not in _READ_ELSEWHERE and name.startswith(("container-", "no-container-")):
            notes.say(lines[name], "todo", f"--{name} is left out: runpack starts the container, not pyxis.")
        elif name not in _READ_ELSEWHERE:
            _place(name, value, site if _is_of_the_site(name, value) else own, lines[name], notes)

    recipe: Keys = {"resources": dict(sorted(own.items(), key=lambda item: item[0] == "sbatch"))}
    if limit := counts.number((options.get("array") or "").partition("%")[2]):
        recipe["max_parallel"] = limit
    if signal := options.get("signal"):
        recipe |= _requeue(signal, lines["signal"], notes)
    return recipe, {"resources": site, "srun": _srun_options(script, launches, notes)}


def _counts(shape: Shape, launches: Sequence[Launch]) -> Keys:
    line = next((launch.line for launch in launches if launch.parsed.launcher), launches[0].line)
    keys: Keys = {"nodes": shape.nodes or Missing(line, "the number of nodes", placeholder="TODO")}
    if shape.gpus_per_node is not None:
        keys["gpus_per_node"] = shape.gpus_per_node
    if shape.is_spread and shape.procs_per_node != (shape.gpus_per_node or 1):
        keys["procs_per_node"] = shape.procs_per_node or Missing(line, "the processes on a node", placeholder="TODO")
    return keys


def _cpus_per_node(script: Script, launches: Sequence[Launch], shape: Shape) -> int | None:
    options, tasks = script.header.options, shape.job.tasks_per_node
    steps = [launch.placement.counts for launch in launches if launch.placement.counts]
    wanted = [job.tasks_per_node * (job.cpus_per_task or 0) for job in (shape.job, *steps)]
    if "exclusive" in options:
        return max(wanted)
    if cpus := wanted[0] or max(wanted):  # on a shared node, no step gets more than the job has asked for
        return cpus
    # Each task has a CPU, so many scripts ask for tasks that they never start.
    starts_all = tasks == shape.procs_per_node and any(
        launcher_of(each, script.symbols) in RANK_A_TASK for each in launches
    )
    return None if tasks == 1 or starts_all or "cpus-per-gpu" in options else tasks


def _is_of_the_site(name: str, value: str | None) -> bool:
    try:
        sbatch.check_portable({name: value})
    except ValueError:
        return True
    return name in _OF_THE_SITE


def _place(name: str, value: str | None, keys: Keys, line: int, notes: Notes) -> None:
    is_text = value and re.search(r"[\s\"']", value)
    entry = f"--{name}" if value is None else f"--{name}={shlex.quote(value) if is_text else value}"
    try:
        Resources.model_validate({"sbatch": [entry]})
    except pydantic.ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        notes.say(line, "required", f"--{name} is left out: {problem}")
        return
    if name in PLAIN_KEYS:
        keys[name] = value
    else:
        keys.setdefault("sbatch", []).append(entry)


def _requeue(signal: str, line: int, notes: Notes) -> Keys:
    name, _, before = signal.rpartition(":")[2].partition("@")
    keys = {"signal": name.upper().removeprefix("SIG"), "before": before or "60"}
    try:
        Requeue.model_validate(keys)
    except pydantic.ValidationError:
        notes.say(line, "todo", f"--signal={signal} is left out; use `requeue`.")
        return {}
    notes.say(line, "todo", "--signal became `requeue`: the program gets the signal, and the job is queued again.")
    return {"requeue": keys}


def _srun_options(script: Script, launches: Sequence[Launch], notes: Notes) -> list[str]:
    kept = {}
    for launch in launches:
        for name, value in launch.placement.srun.items():
            known = script.symbols.known(value or "")
            if name in _SRUN_OPTIONS_OF_THE_SITE and known and known.isprintable():
                kept[name] = f"--{name}={known}"
            elif name not in _READ_ELSEWHERE:
                notes.say(launch.line, "dropped", f"srun's --{script.symbols.shown(name)}")
    return list(kept.values())
