"""Renders a plan as the job script."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Iterator, Sequence

from runpack import __version__
from runpack.agent.layout import BORROWED, ROOT
from runpack.agent.task_group import TaskGroup
from runpack.base.files import is_within
from runpack.base.shell import ScriptPath, ShellCode, array, library, line, quote, with_variables
from runpack.bundle.frozen_files import as_seconds
from runpack.bundle.path_kinds import kind_of
from runpack.job.plan import network
from runpack.job.plan.plan import ContainerPlan, Plan, PlannedStep, Request
from runpack.paths.mounts import FILES_FOLDER, Mount, nested_points
from runpack.runs.folder import RunFolder

_DEFAULT_TMP = "${SLURM_TMPDIR:-${TMPDIR:-/tmp}}"
_NOT_CHECKED = "# shellcheck disable=SC1090,SC1091,SC2016,SC2034,SC2054,SC2064,SC2154,SC2317,SC2329"


def job_script(plan: Plan, *, interactive: bool = False) -> str:
    functions = [
        *map(_library, _libraries(plan)),
        network.shell_functions(),
        plan.request.scheduler.shell_functions(),
        _library("job.sh"),
    ]
    return "\n".join([*own_lines(plan, interactive=interactive), "}", "", *functions])


def own_lines(plan: Plan, *, interactive: bool = False) -> list[str]:
    """The part of the script that is particular to the run: its header and the body of `main`."""
    request, point = plan.request, plan.point
    header = request.scheduler.header(request.header(point.folder)) if request.scheduler.is_batch else []
    parts = [
        *("#!/bin/bash", *header, ""),
        _signature(request, point.run_id),
        _NOT_CHECKED,
        *("", "main() {", "set -e", *_settings(plan), "begin_job"),
        *(plan.script.early_lines(point.shared) if plan.script else ()),
        *network.lines(plan),
        *_site_setup(request.site.setup),
        f"tmp={with_variables(request.site.tmp) if request.site.tmp else _DEFAULT_TMP}/runpack-$UID-$job-$$",
        line(["open_register", str(request.surroundings.register or ""), point.run_id]),
        f"placeholders={quote(str(request.placeholders))}",
        *(line(["need_results", name, request.flags.paths[name]]) for name in _results_to_check(request)),
        *("", *_own_places(plan), *_work(plan), "", _container(plan.container)),
        *([] if interactive else _attaching(plan)),
        array("steps", [step.group.name for step in plan.steps if not step.group.service]),
        *(text for step in plan.steps for text in _step(step, plan, interactive)),
    ]
    return [row for part in parts for row in part.split("\n")]


def array_script(
    request: Request, run_id: str, folder: RunFolder, points: int, array_option: str, tasks: Sequence[int]
) -> str:
    """`tasks` has each point's number in the array, where a launch script has chosen those."""
    header = request.scheduler.header(request.header(folder, {"array": array_option}))
    settings = [f"run={quote(str(folder.path))}", f"points={points}", f"index=${request.scheduler.array_index}"]
    if tasks:
        places = (ShellCode(f"[{int(task)}]={index}") for index, task in enumerate(tasks))
        settings += [array("places", places), "index=${places[index]}"]
    functions = map(_library, ("turns.sh", "array.sh"))
    opening = ["#!/bin/bash", *header, "", _signature(request, run_id), _NOT_CHECKED]
    return "\n".join([*opening, "", *settings, "", *functions])


def _results_to_check(request: Request) -> list[str]:
    """A run that `--path` names may have been in the queue at the submission."""
    return [] if request.repeats else [name for name in request.flags.path_runs if name in request.flags.paths]


def _library(name: str) -> str:
    return library("runpack.job.plan", name)


def _signature(request: Request, run_id: str) -> str:
    return f"# Run {run_id} of bundle {request.bundle_id[:12]}, written by runpack {__version__}."


def _settings(plan: Plan) -> Iterator[str]:
    request, requeue = plan.request, plan.request.recipe.requeue
    values = {
        "run": plan.point.folder.path,
        "store": request.store,
        "nodes": request.shape.nodes,
        "requeue_limit": requeue.limit if requeue else "",
        "warning_seconds": requeue.before if requeue else "",
        "stall_seconds": plan.stall_seconds or "",
    }
    for name, value in values.items():
        yield f"{name}={quote(str(value))}"


def _site_setup(lines: Sequence[str]) -> list[str]:
    return ["", "begin_site_setup", *map(str.rstrip, lines), "end_site_setup", ""] if lines else []


def _libraries(plan: Plan) -> list[str]:
    inherits = plan.point.inheritance.outputs or plan.point.inheritance.work
    return [
        "log.sh",
        *(["site_setup.sh"] if plan.request.site.setup else []),
        "hazards.sh",
        "node.sh",
        "placeholders.sh",
        "work.sh",
        *(["inherit.sh"] if inherits else []),
        "shield.sh",
        "steps.sh",
        "attach.sh",
        *(["background.sh"] if any(step.group.service for step in plan.steps) else []),
        "requeue.sh",
        *(["launch.sh", "desk.sh"] if plan.script else []),
    ]


def _own_places(plan: Plan) -> Iterator[str]:
    """Where the program's links are looked for, which mounts they are followed through, and where it can save."""
    run, mounts = plan.point.folder.path, plan.container.mounts
    outputs = (
        ScriptPath.of(b.source, run=run) for b in plan.point.bindings if kind_of(b).is_per_run and not b.read_only
    )
    folders = [ScriptPath("run", "output"), ScriptPath("run", "work"), ScriptPath("run", "home")]
    folders += [place for place in outputs if not place.variable]

    def is_own(mount: Mount) -> bool:
        return any(mount.source.variable == f.variable and is_within(mount.source.rest, f.rest) for f in folders)

    own = [mount.target for mount in mounts if is_own(mount)]
    inside = [mount for mount in reversed(mounts) if any(is_within(mount.target, target) for target in own)]
    yield array("own_folders", [folder.word for folder in folders])
    pairs = (ShellCode(line([mount.target, mount.source.word if is_own(mount) else ""])) for mount in inside)
    lenders = (m for m in mounts if m.host_folder and is_within(m.target, BORROWED))
    borrowed = (ShellCode(line([mount.target, mount.host_folder or ""])) for mount in lenders)
    yield array("own_mounts", [*pairs, *borrowed], one_per_line=True)
    if plan.request.recipe.requeue:
        others = (mount.source for mount in mounts if not mount.read_only and not mount.source.variable)
        sees_more = plan.request.host or plan.request.repeats
        named = (ScriptPath.of(b.source, run=run) for b in plan.point.bindings if sees_more and not b.read_only)
        yield array("writable", [place.word for place in dict.fromkeys([*folders, *others, *named])])


def _work(plan: Plan) -> Iterator[str]:
    files = enumerate(plan.request.manifest.files)
    pairs = (ShellCode(line([f"{FILES_FOLDER}/{index}", file.mount_points[0]])) for index, file in files)
    yield array("loose_files", pairs, one_per_line=True)
    yield f"writes_back={'yes' if plan.request.writes_back else ''}"
    yield "fill_work() {"
    lent = ScriptPath("run", f"{plan.point.shared}/lent.tar").word
    lending = [["unpack_lent", lent]] if plan.request.lends else []
    parts = (*_unpacking(plan), ["end_unpacking"], *_git(plan), *lending, *_inheriting(plan))
    yield from ("    " + line(words) for words in parts)
    yield from ("}", "unpack_work fill_work")


def _unpacking(plan: Plan) -> Iterator[list[str]]:
    manifest = plan.request.manifest
    for root in manifest.code:
        undated = [ScriptPath("store", root.tar.member).word, "--touch"]
        yield ["unpack_code", root.name, *([_in_code_folder(plan, f"{root.name}.tar")] if root.times else undated)]
    for index, file in enumerate(manifest.files):
        mode, blob = "755" if file.executable else "644", ScriptPath("store", file.blob.member)
        time = [] if file.modified is None else [as_seconds(file.modified)]
        yield ["unpack_file", f"{FILES_FOLDER}/{index}", mode, blob.word, *time]


def _git(plan: Plan) -> Iterator[list[str]]:
    manifest = plan.request.manifest
    for root in manifest.code:
        for path in sorted(manifest.repositories_in_work(root), reverse=True):  # a submodule before its parent
            yield ["unpack_git", _in_code_folder(plan, "git"), posixpath.join(root.name, path).rstrip("/")]


def _inheriting(plan: Plan) -> Iterator[list[str]]:
    inheritance, ancestry = plan.point.inheritance, plan.request.ancestry
    parent = inheritance.work and posixpath.dirname(inheritance.work)
    for other, bundle, shared in plan.request.other_parents:
        for theirs, ours in shared.roots:
            yield ["inherit_work", other, theirs, ours, _in_code_folder(plan, f"{bundle}-{ours}.versions")]
    if parent:
        for theirs, ours in ancestry.roots:
            yield ["inherit_work", parent, theirs, ours, _in_code_folder(plan, f"{ours}.versions")]
        for file in ancestry.files:
            yield ["inherit_file", f"{inheritance.work}/{file.theirs}", file.ours, file.old, file.new]
        yield ["inherit_links", parent]
    for source, target in inheritance.outputs:
        copy = ScriptPath.of(target, run=plan.point.folder.path).word
        yield ["copy_output", source, copy]
        if not parent:
            yield ["copy_linked_work", source, copy]


def _in_code_folder(plan: Plan, name: str) -> ShellCode:
    return ScriptPath("run", f"{plan.point.shared}/code/{name}").word


@functools.lru_cache(maxsize=1)
def _container(container: ContainerPlan) -> str:
    rows = list(container.invocation.setup)
    folders = sorted(
        (int(m.source.rest.split("/")[1]), m.host_folder) for m in container.mounts if m.host_folder is not None
    )
    rows += [line(["host_folder", str(number), folder]) for number, folder in folders]
    for outer, below, mount in nested_points(container.mounts):
        is_folder = mount.is_layer or mount.source.variable in ("tmp", "attempt")
        source = [] if is_folder else [mount.source.word]
        if outer.host_path:
            rows.append(line(["hold_point", posixpath.join(outer.host_path, below), *source]))
        rows.append(line(["mount_point", outer.source.word, below, *source]))
    rows.append("prepare_tasks" if container.invocation.program else "prepare_nodes")
    return "\n".join([*rows, array("container", container.invocation.arguments)])


def _attaching(plan: Plan) -> list[str]:
    """Not where a stranger's program could swap an output for a link to host files, which a visitor would mount."""
    mounts, program = plan.container.mounts, plan.container.invocation.program
    outputs = {m.source.rest for m in mounts if m.source.variable == "run" and m.source.rest.startswith("output/")}
    are_pinned = {f"{ROOT}/{output}" for output in outputs} <= {mount.target for mount in mounts}
    gpus = [plan.script.gpu_flag] if plan.script and plan.script.gpu_flag and plan.request.shape.gpus_per_node else []
    return [line(["offer_attach", *program, *gpus])] if program and (plan.request.is_own or are_pinned) else []


def _described(group: TaskGroup) -> Iterator[str]:
    """A task group as comments for whoever reads the script, and its shape for a scheduler that starts tasks itself."""
    yield f"# Step {group.name}, as .runpack/settings.json has it. Each task fills in the @{{...}} values as it starts."
    arrays = [
        array("launcher", group.launcher),
        array("command", group.command),
        array("variables", [f"{name}={value}" for name, value in group.variables.items()], one_per_line=True),
    ]
    yield from (f"#   {row}" for text in arrays for row in text.split("\n"))  # quoting leaves no line break in a word
    yield f"shape=({group.nodes} {group.tasks_per_node} {group.procs_per_node}) # nodes, tasks a node, processes a node"


def _step(step: PlannedStep, plan: Plan, interactive: bool) -> Iterator[str]:
    name = step.group.name
    yield from ("", *([] if plan.script else _described(step.group)))
    folder = plan.point.folder
    for binding in plan.point.bindings:
        if is_within(binding.source, folder.output) and binding.source != str(folder.output):
            yield line(["own_output", ScriptPath.of(binding.source, run=folder.path).word])
    if plan.script:
        yield from plan.script.lines(plan.container.invocation)
        return
    container = [ShellCode('"${task[@]}"'), *plan.container.invocation.program, ShellCode('"${container[@]}"')]
    if step.group.service:
        served = next(later.group for later in plan.steps[plan.steps.index(step) :] if not later.group.service)
        yield line(["start_step", name, served.name, *step.starter, *container])
        return
    yield line(["run_shell", name, *container] if interactive else ["run_step", name, *step.starter, *container])
