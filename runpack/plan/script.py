"""Renders a plan as the job script."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from runpack import __version__
from runpack.files import is_within
from runpack.plan.header import header_lines
from runpack.plan.job import Plan, PlannedStep, Request, Stage
from runpack.plan.mounts import FILES_FOLDER, nested_points
from runpack.plan.shell import Code, Place, array, library, line, quote, with_variables
from runpack.recipe.sbatch import Options
from runpack.runs.folder import RunFolder

_DEFAULT_TMP = "${SLURM_TMPDIR:-${TMPDIR:-/tmp}}"


def job_script(plan: Plan, *, interactive: bool = False) -> str:
    request, point = plan.request, plan.point
    header = header_lines(request.header(point.folder)) if request.executor == "slurm" else []
    return "\n".join(
        [
            *("#!/bin/bash", *header, ""),
            _signature(request, point.run_id),
            "# shellcheck disable=SC1090,SC1091,SC2016,SC2034,SC2054,SC2154,SC2317,SC2329",
            *("", "main() {", "set -e", *_settings(plan), "begin_job"),
            *_site_setup(request.site.setup),
            f"tmp={with_variables(request.site.tmp) if request.site.tmp else _DEFAULT_TMP}/runpack-$UID-$job-$$",
            *("", *_work(plan), "", _container(plan.stage)),
            *(text for step in plan.steps for text in _step(step, plan, interactive)),
            *("}", "", library("job.sh")),
        ]
    )


def array_script(request: Request, run_id: str, folder: RunFolder, array_option: Options) -> str:
    header = header_lines(request.header(folder, array_option))
    head = ["#!/bin/bash", *header, "", _signature(request, run_id), "", f"run={quote(str(folder.path))}"]
    return "\n".join([*head, "", library("array.sh")])


def _signature(request: Request, run_id: str) -> str:
    return f"# Run {run_id} of bundle {request.bundle_id[:12]}, written by runpack {__version__}."


def _settings(plan: Plan) -> Iterator[str]:
    request, requeue = plan.request, plan.request.recipe.requeue
    values = {
        "run": plan.point.folder.path,
        "store": request.store,
        "executor": request.executor,
        "nodes": request.shape.nodes,
        "requeue_limit": requeue.limit if requeue else "",
        "warning_seconds": requeue.before if requeue else "",
        "stall_seconds": plan.stall_seconds or "",
    }
    for name, value in values.items():
        yield f"{name}={quote(str(value))}"


def _site_setup(lines: Sequence[str]) -> list[str]:
    return ["", "begin_site_setup", *map(str.rstrip, lines), "end_site_setup", ""] if lines else []


def _work(plan: Plan) -> Iterator[str]:
    manifest, inheritance, run = plan.request.manifest, plan.point.inheritance, plan.point.folder.path
    yield "fill_work() {"
    for source, target in inheritance.outputs:
        yield "    " + line(["copy_output", source, Place.of(target, run=run).word])
    if inheritance.work:
        yield "    " + line(["copy_new_work", inheritance.work])
    for root in manifest.code:
        yield "    " + line(["unpack_code", root.name, Place("store", root.tar.member).word])
    for index, file in enumerate(manifest.files):
        mode, blob = "755" if file.executable else "644", Place("store", file.blob.member)
        yield "    " + line(["unpack_file", f"{FILES_FOLDER}/{index}", mode, blob.word])
    yield from ("}", "unpack_work fill_work")


@functools.lru_cache(maxsize=1)
def _container(stage: Stage) -> str:
    rows = list(stage.invocation.preparation)
    for outer, below, mount in nested_points(stage.mounts):
        is_folder = mount.is_layer or mount.source.variable in ("tmp", "attempt")
        rows.append(line(["mount_point", outer.word, below, *([] if is_folder else [mount.source.word])]))
    return "\n".join([*rows, "prepare_tasks", array("container", stage.invocation.arguments)])


def _step(step: PlannedStep, plan: Plan, interactive: bool) -> Iterator[str]:
    yield from ("", f"# Step {step.name}. Each task fills in the @{{...}} values as it starts.")
    yield array("shape", map(str, step.shape)) + " # nodes, tasks a node, processes a node"
    yield array("launcher", step.launcher)
    yield array("command", step.command)
    yield array("variables", step.variables, one_per_line=True)
    folder = plan.point.folder
    for binding in plan.point.bindings:
        if is_within(binding.source, folder.output) and binding.source != str(folder.output):
            yield line(["own_output", Place.of(binding.source, run=folder.path).word])
    container = [Code('"${task[@]}"'), *plan.stage.invocation.program, Code('"${container[@]}"')]
    yield line(
        ["run_shell", step.name, *container] if interactive else ["run_step", step.name, *step.starter, *container]
    )
