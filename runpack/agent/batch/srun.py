"""Stands in for `srun`: the host starts the step's tasks, each in the frozen container."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import os
import re
import shutil
import stat
import sys
import time
from typing import Dict, Optional

from ..job import AgentError
from ..output import is_merged, write_all
from ..processes import ProcessTree
from . import patterns, srun_options, steps
from .container import Container, without_watcher
from .desk import Call, Sink
from .logs import Echo
from .signals import ENDING
from .spec import ScriptSpec
from .steps import Ending, StepRequest

Options = Dict[str, Optional[str]]
_STREAMS = ("input", "output", "error")
_OWN_MESSAGE = re.compile(rb"^srun: .*\n", re.MULTILINE)  # written in one piece, and so read in one


def main(words: list[str], env: dict[str, str]) -> int:
    container = Container.find()
    listed = list(srun_options.DIALECT.take(words))
    options = dict(listed)
    if options.keys() & {"help", "usage", "version"}:
        return Call(["srun", "none", *_for_the_host(listed, env)]).finish(_sink(1), _sink(2))
    _check(options, words, env, container)
    name = _name_in_turn(container)
    try:
        code, signals = _run(name, listed, _request(options, words, env, container), env)
    except (AgentError, OSError, ValueError) as error:  # a step that never started has failed too
        print(f"srun: error: {error}", file=sys.stderr)
        code, signals = 1, set()
    finally:
        StepRequest.remove(name)
    is_signalled = bool(signals & ENDING) or steps.was_cancelled(name)
    title = f"{name.partition('.')[2]} ({' '.join(map(os.path.basename, words[:2]))[:60]})"
    command = hashlib.sha256(repr([words, listed]).encode()).hexdigest()
    Ending(name, title, command, code, _is_piped(container), is_signalled, time.time()).report()
    if (steps.report_of(f"{name}.failure") or {}).get("cause"):
        container.abort()
    return code


def _run(
    name: str, listed: list[tuple[str, str | None]], request: StepRequest, env: dict[str, str]
) -> tuple[int, set[int]]:
    """The step's exit code, and the signals that were passed on to it."""
    out, err, source = _streams(dict(listed), request, name)
    request.save(name)
    if not ScriptSpec.read().has_slurm:
        from . import local

        return local.run_step(name, dict(listed), env, out, err, source)
    shaping = [f"{key}={value}" for key, value in env.items() if srun_options.is_read_by_srun(key)]
    call = Call(["srun", name, *_for_the_host(listed, env), *shaping], merges_errors=out is err)
    errors = _without_own_messages(err) if isinstance(err, _File) else err
    return call.finish(errors if out is err else out, errors, source), call.signals


def _without_own_messages(file: Sink) -> Sink:
    """The host's srun mixes its own messages with the tasks' errors. They belong in the script's, and in no file."""
    own = _sink(2)

    def sort(data: bytes) -> None:
        for message in _OWN_MESSAGE.findall(data):
            with contextlib.suppress(OSError):  # the file takes the tasks' output all the same
                own(message)
        rest = _OWN_MESSAGE.sub(b"", data)
        if rest:
            file(rest)

    return sort


def _check(options: Options, words: list[str], env: dict[str, str], container: Container) -> None:
    refused = [f"--{name}" for name in options if name in srun_options.REFUSED | srun_options.REFUSED_SWITCHES]
    own_id = env.get("SLURM_JOB_ID")
    if options.get("jobid", own_id) != own_id:
        refused.append("--jobid of another job")
    if ":" in words:
        refused.append("a step of several parts, with `:`,")
    if refused:
        container.stop(f"srun: {refused[0]} would reach outside the frozen container", "refused")
    if not words:
        raise AgentError("No command given to execute.")


def _for_the_host(listed: list[tuple[str, str | None]], env: dict[str, str]) -> list[str]:
    """Lists of nodes that are in files are read here, since the host opens no file for a container."""
    if env.get("SLURM_HOSTFILE") and not dict(listed).keys() & {"nodelist", "nodefile"}:
        listed = [("nodefile", env["SLURM_HOSTFILE"]), *listed]
    words = []
    for name, value in listed:
        if value and (name == "nodefile" or (name in ("nodelist", "exclude") and "/" in value)):
            with open(value) as file:
                hosts = re.sub("#.*", "", file.read()).replace(",", " ").split()
            name, value = name.replace("nodefile", "nodelist"), ",".join(hosts)
        if name not in (*_STREAMS, "chdir", "export", "jobid", "multi-prog", "open-mode"):
            words.append(f"--{name}" if value is None else f"--{name}={value}")
    return words


def _request(options: Options, words: list[str], env: dict[str, str], container: Container) -> StepRequest:
    folder = os.path.join(os.getcwd(), options.get("chdir") or "")
    is_multi_prog = "multi-prog" in options
    if not is_multi_prog and "/" not in words[0]:  # srun looks in the working folder last
        words = [shutil.which(words[0], path=f"{env.get('PATH', '')}:{folder}") or words[0], *words[1:]]
    files = {stream: options.get(stream) or "" for stream in _STREAMS}
    files["error"] = files["error"] or files["output"]
    of_tasks = {stream: name for stream, name in files.items() if patterns.letters_in(name) & set("Nnt")}
    exports = options.get("export") or env.get("SRUN_EXPORT_ENV") or env.get("SLURM_EXPORT_ENV") or "ALL"
    appends = (options.get("open-mode") or env.get("SLURM_OPEN_MODE") or "").startswith("a")
    variables, exports_all = _exported(exports, without_watcher(env))
    return StepRequest(words, variables, folder, container.given, of_tasks, appends, is_multi_prog, exports_all)


def _exported(exports: str, env: dict[str, str]) -> tuple[dict[str, str], bool]:
    """The variables that the step gets, and whether those are all."""
    items = re.findall(r"""(?:[^,"']|"[^"]*"|'[^']*')+""", exports)
    takes_all = any(item.upper() == "ALL" for item in items)
    chosen = {name: value for name, value in env.items() if takes_all or name in items or name.startswith("SLURM")}
    chosen.update(item.split("=", 1) for item in items if "=" in item)
    return chosen, takes_all


def _streams(options: Options, request: StepRequest, name: str) -> tuple[Sink, Sink, int | None]:
    """Where the step's output and errors go, and where its input comes from."""
    output, error, source = (options.get(stream) for stream in ("output", "error", "input"))
    out = _File(output, request, name) if output and "output" not in request.files else _sink(1)
    if error and "error" not in request.files:
        err = out if error == output else _File(error, request, name)
    else:
        err = out if isinstance(out, _File) or (is_merged() and not error) else _sink(2)
    if not source or source == "all":
        return out, err, 0
    if source == "none" or "input" in request.files:
        return out, err, None
    return out, err, os.open(os.path.join(request.folder, patterns.file_name(source, os.environ)), os.O_RDONLY)


class _File:
    """One that all tasks share. If the step's number is in its name, it is opened once a task has told that."""

    def __init__(self, pattern: str, request: StepRequest, step: str) -> None:
        self._pattern, self._request, self._step = os.devnull if pattern == "none" else pattern, request, step
        self._file = None if patterns.letters_in(pattern) & set("sJ") else self._open()

    def __call__(self, data: bytes) -> None:
        self._file = self._file or self._open()
        write_all(self._file, data)

    def _open(self) -> int:
        variables = dict(os.environ, SLURM_STEP_ID=steps.report_of(f"{self._step}.number") or "")
        path = os.path.join(self._request.folder, patterns.file_name(self._pattern, variables))
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC * (not self._request.appends), 0o666)


def _sink(target: int) -> Sink:
    return Echo(target) if stat.S_ISFIFO(os.fstat(target).st_mode) else functools.partial(write_all, target)


def _is_piped(container: Container) -> bool:
    """Whether its output goes to the next command of a pipeline, which then has the last word on the status."""
    for process in ProcessTree("").descendants(container.agent):
        with contextlib.suppress(OSError):
            pipe = os.readlink(f"/proc/{process.pid}/fd/0")
            is_own = pipe.startswith("pipe:") and pipe == os.readlink("/proc/self/fd/1")
            if is_own and pipe != os.readlink(f"/proc/{process.parent}/fd/1"):  # as after `exec > >(tee log)`
                return True
    return False


def _name_in_turn(container: Container) -> str:
    """Steps that start together are numbered in the order of the script's lines, so that two runs agree."""
    with open(f"{container.folder}/steps", "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        known = file.read().split()
        below = ProcessTree("").descendants(container.agent)
        started = sorted(filter(None, (_birth(process.pid) for process in below if process.name == "srun")))
        own = _birth(os.getpid())
        new = [birth for birth in dict.fromkeys([*started, own]) if birth not in known]
        file.write("".join(f"{birth}\n" for birth in new))
    return f"{container.prefix}srun{[*known, *new].index(own)}"


def _birth(pid: int) -> str:
    """Sorts by time, and is no other process's."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            ticks = file.read().rpartition(b")")[2].split()[19]
    except (OSError, IndexError):
        return ""
    return f"{int(ticks):020}-{pid:010}"
