"""The agent's roles in the run of a launch script: the script, a task of a step, and a program in its own image."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import re
import shlex
import sys
from typing import Any, BinaryIO, Callable, Sequence, cast

from .. import failure, layout, machine, mpi, usage
from ..job import AgentError, fill, mark, noting_loss, publish, take_task_variables
from ..network import nccl
from ..network.settings import NodeNetwork
from ..output import Stream
from ..starting import CANNOT_START, enter_folder
from ..task_group import JobSpec, TaskGroup, TaskId
from ..watcher.purge_guard import PurgeGuard
from ..watcher.watch import Watch
from . import desk, patterns, steps, variables
from .container import Container
from .live_environments import LiveEnvironments
from .logs import ScriptLog, TaskStream
from .relay import Relay
from .signals import ENDING
from .spec import SCRIPT, STEP, ScriptSpec
from .steps import StepRequest

_NO_SUCH_PROGRAM = 2  # as Slurm's tasks have it


def run_script(job: JobSpec, _name: str) -> int:
    spec, group, own = ScriptSpec.read(), job.group(STEP), take_task_variables()
    task = TaskId(0, 0)
    _enter(job, job.workdir, task)
    env = variables.of_script(job, group, spec, own)
    _announce(STEP, f"{STEP}.", job, own)
    if spec.input:
        _redirect(0, patterns.file_name(spec.input, env), os.O_RDONLY)
    with open(SCRIPT, "rb") as script:
        text = os.fsdecode(script.read())
    secrets = variables.secret_values(job, env, own)
    # The kernel's rule: the rest of the line is one argument.
    interpreter = text.partition("\n")[0][2:].strip().split(None, 1) if text.startswith("#!") else ["bash"]
    argv = [*interpreter, *(fill(word, {}) for word in group.command)]
    file = _log(STEP, 0)
    log = cast(BinaryIO, ScriptLog(file)) if file else None
    relay = Relay(lambda source, target: Stream(source, target, log, secrets), heeds_stop=not spec.has_slurm)
    watch = Watch(job, group, task, env, [LiveEnvironments, PurgeGuard.of(own)])
    mark("running")
    status = _watched(watch, relay, argv, env)
    return _conclude(status, relay, text)


def run_task(job: JobSpec, name: str) -> int:
    spec, own, request = ScriptSpec.read(), take_task_variables(), StepRequest.load(name)
    task, rank = TaskId(int(own["RUNPACK_NODE"]), int(own["RUNPACK_LOCAL_TASK"])), int(own["SLURM_PROCID"])
    _enter(job, request.folder, task if spec.has_slurm else None)
    env = variables.of_task(request, own, variables.secret_names(job, own))
    env = {**mpi.defaults(own), **env}
    if spec.has_slurm:
        _announce(name, f"{name}.{rank}.", job, own)
    else:
        env = dict(request.variables, **env)
    if not steps.report_of(f"{name}.number"):  # any task may be the first to print, into a file that is named by it
        publish(f"{name}.number", own["SLURM_STEP_ID"])
    _open_task_files(name, request, env)
    argv = _line_for(rank, request.argv) if request.is_multi_prog else request.argv
    nodes, tasks = int(own["SLURM_STEP_NUM_NODES"]), int(own["SLURM_STEP_NUM_TASKS"])
    job, group = _with_group(job, name, nodes, -(-tasks // nodes))
    log, secrets, oom_kills = _log(name, rank), variables.secret_values(job, env, own), failure.oom_kills()
    relay = Relay(lambda source, target: TaskStream(source, target, log, secrets))
    watch = Watch(job, group, task, env, [LiveEnvironments, PurgeGuard.of(own)])
    status = _watched(watch, relay, argv, env, mpi.descriptors(env))
    if status and not relay.signals & ENDING:
        failure.claim(name, rank, status, relay.last_output, failure.is_out_of_memory(status, oom_kills))
    return failure.exit_code(status)


def run_guest(job: JobSpec, name: str) -> int:
    from . import guests

    answerers = [LiveEnvironments, PurgeGuard.of(take_task_variables())]
    request = guests.receive(name)
    guest = ScriptSpec.read().guests[request.guest]
    job, group = _with_group(job._replace(watch=job.watch._replace(lacking=None)), request.step, 1, 1)
    job = job._replace(watch=job.watch._replace(areas=guests.areas(request, guest, job.watch)))
    enter_folder(request.folder if os.path.isdir(request.folder) else job.watch.home)
    env = guests.variables(request, guest)
    env = {**mpi.defaults(env), **env}
    relay = Relay(lambda source, target: TaskStream(source, target, None, ()))
    watch = Watch(job, group, TaskId(0, 0), env, answerers, name, lambda path: guests.as_named_outside(path, request))
    return failure.exit_code(_watched(watch, relay, request.argv, env, mpi.descriptors(env)))


ROLES: dict[str, Callable[[JobSpec, str], int]] = {"script": run_script, "step": run_task, "guest": run_guest}


def main(role: str, job: JobSpec, name: str) -> int:
    try:
        return ROLES[role](job, name)
    except AgentError as error:
        print(f"runpack: {error}", file=sys.stderr)
        code = _NO_SUCH_PROGRAM if role == "step" else CANNOT_START
        if role != "guest":
            failure.claim(name, None, code, str(error))
        return code
    finally:
        if role == "step":
            desk.close()


def _enter(job: JobSpec, folder: str, task: TaskId | None) -> None:
    machine.check_mounts(job)
    enter_folder(folder)
    os.makedirs(f"{variables.TMP}/cache/triton/autotune", exist_ok=True)
    os.makedirs(layout.NOTES, exist_ok=True)
    network = NodeNetwork(job)  # the script's variables lead to each node's own plug-ins
    if task and task.leads_node:
        publish(f"{os.uname().nodename}.hardware", machine.describe())
        network.report(os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/kfd"))


def _announce(step: str, prefix: str, job: JobSpec, own: dict[str, str]) -> None:
    secrets = variables.secret_names(job, own)
    given = {name: value for name, value in own.items() if name not in secrets}
    Container(step, prefix, os.getpid(), dict(given, RUNPACK_WORKDIR=job.workdir)).announce()


def _with_group(job: JobSpec, name: str, nodes: int, tasks_per_node: int) -> tuple[JobSpec, TaskGroup]:
    group = job.group(STEP)._replace(name=name, nodes=nodes, tasks_per_node=tasks_per_node)
    return job._replace(groups=[group]), group


def _watched(watch: Watch, relay: Relay, argv: list[str], given: dict[str, str], inherited: Sequence[int] = ()) -> int:
    def supervise(env: dict[str, str]) -> int:
        status = relay.run(argv, env, inherited)
        watch.finish()
        return status

    spans_nodes = "SLURM_STEP_ID" in given and given.get("SLURM_JOB_NUM_NODES", "1") != "1"
    nccl_log = nccl.observed(given, watch.name, spans_nodes)
    with usage.sampled(os.uname().nodename, given, "CUDA_VISIBLE_DEVICES" in given), nccl_log:
        return watch.run(argv, supervise)


def _log(step: str, rank: int) -> BinaryIO | None:
    with noting_loss():
        return open(f"{layout.LOGS}/{step}.{rank}.log", "ab", buffering=0)
    return None


def _redirect(descriptor: int, path: str, flags: int) -> None:
    try:
        os.dup2(os.open(path, flags, 0o666), descriptor)
    except OSError as error:
        raise AgentError(f"cannot open {path}: {error.strerror}") from None


def _open_task_files(step: str, request: StepRequest, env: dict[str, str]) -> None:
    for descriptor, stream in enumerate(("input", "output", "error")):
        if stream in request.files:
            path = patterns.file_name(request.files[stream], env)
            _redirect(descriptor, path, os.O_WRONLY | os.O_CREAT | os.O_APPEND if descriptor else os.O_RDONLY)
            if descriptor and not request.appends:
                _empty_once(f"{layout.NOTES}/{step}.{hashlib.sha256(os.fsencode(path)).hexdigest()}", descriptor)


def _empty_once(note: str, descriptor: int) -> None:
    """The tasks of a node may share a file, and none may cut off what another has written."""
    with open(note, "a+") as turn, contextlib.suppress(OSError):
        os.lockf(turn.fileno(), os.F_LOCK, 0)
        if not os.path.getsize(note):
            turn.write("emptied")
            turn.flush()
            os.ftruncate(descriptor, 0)


def _line_for(rank: int, argv: list[str]) -> list[str]:
    """This task's command in a file for --multi-prog."""
    with open(argv[0]) as file:
        rows = file.read().splitlines()
    for ranks, *words in filter(None, (shlex.split(row, comments=True) for row in rows)):
        bounds = re.findall(r"(\d+)(?:-(\d+))?", ranks)
        listed = [number for first, last in bounds for number in range(int(first), int(last or first) + 1)]
        if ranks == "*" or rank in listed:
            offset = listed.index(rank) if listed else rank
            return [*(word.replace("%t", str(rank)).replace("%o", str(offset)) for word in words), *argv[1:]]
    raise AgentError(f"{argv[0]} has no line for task {rank}")


def _conclude(status: int, relay: Relay, script: str) -> int:
    """Report the failure that the run counts as its first, and give the run's exit code."""
    code, ended = failure.exit_code(status), steps.endings()
    failed = steps.failures(ended)
    reports = (steps.report_of(os.path.basename(path)) for path in sorted(glob.glob(f"{layout.REPORTS}/*.failure")))
    stops = [report for report in reports if report and report.get("cause")]
    blamed = steps.unheeded(failed, script)[:1] or [ending for ending in failed if code and ending is ended[-1]]
    for ending in failed:
        if not code:
            print(
                f"runpack: {ending.title} failed with exit code {ending.code}, and the script went on", file=sys.stderr
            )
        publish(f"{ending.name}.failed", dict(ending.failure(), step=ending.name))
    first: dict[str, Any] | None = stops[0] if stops else blamed[0].failure() if blamed else None
    if first:
        publish(f"{STEP}.failure", dict(first, step=STEP))
        return first["code"] if stops or not code else code
    if code and not relay.signals & ENDING:
        failure.claim(STEP, None, status, relay.last_output)
    return code
