"""The agent's roles: a task of a step, one rank below a launcher, an interactive shell, and `scontrol`."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from . import environment, failure, hub, layout, machine, rendezvous, scontrol
from .job import AgentError, Place, Step, cannot_start, fill, publish, read_settings, read_step, take_task_variables
from .staging import Staging
from .supervisor import Supervisor

_CANNOT_START = 127


def main(arguments: list[str]) -> int:
    role, rest = arguments[0], arguments[1:]
    if role == "scontrol":
        return scontrol.main(read_settings(), rest)
    step = read_step(os.environ["RUNPACK_STEP"] if role == "rank" else rest[0])
    try:
        if role == "rank":
            return _run_rank(read_settings(), step, rest)
        return _run_task(read_settings(), step, interactive=role == "shell")
    except AgentError as error:
        print(f"runpack: {error}", file=sys.stderr)
        failure.claim(step.name, None, _CANNOT_START, str(error))
        return _CANNOT_START


def _run_task(settings: Any, step: Step, interactive: bool) -> int:
    task = take_task_variables()
    place = Place(int(task.pop("RUNPACK_NODE")), int(task.pop("RUNPACK_LOCAL_TASK")))
    machine.check_mounts(settings)
    try:
        os.chdir(settings["workdir"])
    except OSError as error:
        raise AgentError(f"cannot enter the working folder {settings['workdir']}: {error.strerror}") from None
    master = rendezvous.meet(step, place, one_host=settings["local"] or step.nodes == 1)
    late = environment.late_values(step, place, master, task)
    _write_node_files(settings, late)
    if place.leads_node:
        _report_node(settings, step, place)

    env = environment.for_task(settings, step, place, master, task)
    env["RUNPACK_LATE"] = json.dumps(late)
    argv = [fill(word, late) for word in step.launcher or step.command]
    if interactive:
        try:
            os.execvpe(argv[0], argv, env)
        except OSError as error:
            raise cannot_start(argv[0], env, error) from None
    is_rank = settings["launchers"][step.name] in ("single", "srun")
    rank = step.task_number(place) if is_rank else None
    staging = Staging(step, place, late["tmp"], env)
    staging.restore_empty()
    status = Supervisor(settings, step.name, rank, is_task=True).run(argv, env)
    if not status and step.name != list(settings["launchers"])[-1]:
        staging.report()
    return status


def _run_rank(settings: Any, step: Step, arguments: list[str]) -> int:
    """With arguments, a torchrun in the user's own wrapper has called this as its PYTHON_EXEC."""
    env = environment.for_rank(step)
    late = dict(json.loads(env["RUNPACK_LATE"]), rank=env["RANK"], local_rank=env["LOCAL_RANK"])
    env.pop("PYTHON_EXEC", None)
    argv = ["python", *arguments] if arguments else [fill(word, late) for word in step.command]
    return Supervisor(settings, step.name, int(env["RANK"]), is_task=False).run(argv, env)


def _write_node_files(settings: Any, late: dict[str, str]) -> None:
    """Configs that hold a value known only now are filled in once for each node."""
    for folder in ("cache/triton/autotune", "config"):
        os.makedirs(f"{late['tmp']}/{folder}", exist_ok=True)
    for name in os.listdir(layout.CONFIG) if settings["late_configs"] else []:
        with open(f"{layout.CONFIG}/{name}", "rb") as template:
            content = os.fsencode(fill(os.fsdecode(template.read()), late))
        partial = f"{late['tmp']}/.{os.urandom(8).hex()}"  # each task of the node writes the same
        with open(partial, "wb") as file:
            file.write(content)
        os.rename(partial, f"{late['tmp']}/config/{name}")


def _report_node(settings: Any, step: Step, place: Place) -> None:
    facts = machine.describe()
    publish(f"node{place.node_rank}.hardware", facts)
    warning = settings["gpus_per_node"] and machine.driver_warning(facts["driver"], settings["cuda"])
    if warning:
        print(f"runpack: warning: {warning}", file=sys.stderr)
    if place.leads_job:
        hub.watch(step.name)
