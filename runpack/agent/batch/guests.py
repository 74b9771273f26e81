"""A script's own `singularity exec`: the host starts the frozen copy of that image, with this container's mounts."""

from __future__ import annotations

import array
import json
import os
import re
import socket
import threading
from typing import Any, Iterator, NamedTuple

from .. import layout, mpi
from ..dialect import Dialect
from ..job import AgentError
from ..output import write_all
from ..task_group import JobSpec
from ..watcher.spec import Area, WatchSpec
from . import desk, steps
from .container import Container, without_watcher
from .spec import Guest, ScriptSpec

_WITH_VALUES = frozenset(
    "add-caps app bind cwd dns drop-caps env env-file fusemount home hostname image module mount network "
    "network-args no-mount overlay pwd scratch security volume workdir".split()
)
DIALECT = Dialect(
    {"B": "bind", "C": "containall", "H": "home", "S": "scratch", "W": "workdir", "e": "cleanenv", "o": "overlay"},
    _WITH_VALUES.__contains__,
)
# The others change only how far a container is kept from the host, which runpack has settled.
_REFUSED = {"app", "f", "fakeroot", "fusemount", "overlay", "scratch", "w", "writable"}
_PASSED_IN = re.compile(r"(?:SINGULARITY|APPTAINER)ENV_(\w+)")
_MOST_DESCRIPTORS = 4


class GuestRequest(NamedTuple):
    """From the stand-in to the agent in the image."""

    argv: list[str]
    inherited: dict[str, str]  # the image's own variables beat these
    forced: dict[str, str]
    folder: str
    binds: list[tuple[str, str]]  # each source as the script names it, and its target
    guest: int
    step: str  # which a failure of runpack's own finding counts for
    descriptors: list[int]


def main(words: list[str], env: dict[str, str]) -> int:
    container, spec, env = Container.find(), ScriptSpec.read(), without_watcher(env)
    if words[:1] in (["--version"], ["version"]):
        return desk.Call(["runtime-version"]).finish(lambda data: write_all(1, data), lambda data: write_all(2, data))
    verb, options = take_verb(words)
    refused = [f"--{name}" for name, _ in options if name in _REFUSED] + [verb] * (verb not in ("exec", "run"))
    if refused or not words:
        advice = "only `exec` and `run` of an image as it is can be frozen. `runpack import` handles more"
        container.stop(f"singularity {''.join(refused[:1])}: {advice}", "refused")
    index = _frozen_image(words.pop(0), spec, container)
    watch = JobSpec.read(layout.SETTINGS).watch
    binds = [bind for bind in _binds(options, env) if not _is_there(*bind[:2], spec.guests[index], watch)]
    given = dict(options)
    request = GuestRequest(
        argv=["/.singularity.d/runscript"] * (verb == "run") + words,
        inherited={} if given.keys() & {"cleanenv", "containall"} else env,
        forced=_forced(options, env),
        folder=given.get("pwd") or given.get("cwd") or os.getcwd(),
        binds=[bind[:2] for bind in binds],
        guest=index,
        step=container.step,
        descriptors=[0, 1, 2, *mpi.descriptors(env)],
    )
    name = f"{container.prefix}guest{os.urandom(4).hex()}"
    mounts = [word for bind in binds for mount in _mounts(*bind, spec) for word in mount]
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(_door(name[-8:]))
        listener.listen()
        threading.Thread(target=_hand_over, args=(listener, request), daemon=True).start()
        code = desk.Call(["guest", name, str(index), *mounts]).finish(
            lambda _data: None, lambda data: write_all(2, data)
        )
    os.unlink(_door(name[-8:]))
    if (steps.report_of(f"{container.step}.failure") or {}).get("cause"):
        container.abort()
    return code


def take_verb(words: list[str]) -> tuple[str, list[tuple[str, str | None]]]:
    """Removes all that stands before the image from the runtime's arguments. Gives the verb and its options."""
    list(DIALECT.take(words))
    verb = words.pop(0) if words else ""
    return verb, list(DIALECT.take(words))


def receive(name: str) -> GuestRequest:
    """In the image: take the request, and the stand-in's own input and output, so that nothing is read ahead."""
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(_door(name[-8:]))
        passed = array.array("i")
        passed.frombytes(link.recvmsg(1, socket.CMSG_SPACE(_MOST_DESCRIPTORS * passed.itemsize))[1][0][2])
        with link.makefile("rb") as stream:
            request = GuestRequest(*json.load(stream))
    for theirs, ours in zip(range(3), passed):
        os.dup2(ours, theirs)
        os.close(ours)
    if passed[3:]:
        request.forced["PMI_FD"] = str(passed[3])
    return request


def variables(request: GuestRequest, guest: Guest) -> dict[str, str]:
    """In the image, whose runtime has set the variables of this process."""
    passed = {name: value for name, value in request.inherited.items() if not _PASSED_IN.fullmatch(name)}
    own = {name: value for name, value in os.environ.items() if name not in passed or name not in ("LANG", "HOME")}
    env = {**passed, **own, **guest.variables, **request.forced, "PWD": request.folder}
    path = [env.pop("PREPEND_PATH", ""), env["PATH"], env.pop("APPEND_PATH", "")]
    return dict(env, PATH=":".join(filter(None, path)))


def areas(request: GuestRequest, guest: Guest, watch: WatchSpec) -> list[Area]:
    found = {area.point: area for area in watch.areas if area.point not in guest.hidden}
    for source, target in request.binds:
        found = {point: area for point, area in found.items() if not point.startswith(f"{target}/")}
        found[target] = Area(target, watch.area_of(source).holder, watch.on_host(source))
        inner = (area for area in watch.areas if area.point.startswith(f"{source}/"))
        moved = (area._replace(point=target + area.point[len(source) :]) for area in inner)
        found.update({area.point: area for area in moved})
    return sorted(found.values(), key=lambda area: area.point.count("/"))


def as_named_outside(path: str, request: GuestRequest) -> str:
    """The record knows files by the names that they have in the script's container."""
    for source, target in sorted(request.binds, key=lambda bind: -len(bind[1])):
        if f"{path}/".startswith(f"{target}/"):
            return source + path[len(target) :]
    return path


def _frozen_image(named: str, spec: ScriptSpec, container: Container) -> int:
    names = {named, os.path.abspath(named), os.path.realpath(named)}
    found = [index for index, guest in enumerate(spec.guests) if names.intersection(guest.names)]
    if not found:
        container.stop(
            f"the script starts the image {named}, which is not frozen. Write its path out in the script, or keep it "
            "in a variable that is set when you submit",
            "other_environment",
        )
    return found[0]


def _binds(options: list[tuple[str, str | None]], env: dict[str, str]) -> Iterator[tuple[str, str, bool]]:
    lists = [value for name, value in env.items() if re.fullmatch("(SINGULARITY|APPTAINER)_BIND(PATH)?", name)]
    specs = [bind.split(":") for text in lists for bind in text.split(",") if bind]
    for name, value in options:
        if name in ("bind", "home"):
            specs += [bind.split(":") for bind in (value or "").split(",") if bind]
        elif name == "mount":
            keys = dict(item.partition("=")[::2] for item in (value or "").split(","))
            ends = [keys.get("source") or keys.get("src", ""), keys.get("destination") or keys.get("dst", "")]
            specs.append(ends + ["ro"] * bool(keys.keys() & {"ro", "readonly"}))
    for source, *rest in specs:
        target = os.path.abspath("".join(rest[:1]) or source)
        yield os.path.realpath(source), target, rest[1:2] == ["ro"]


def _is_there(source: str, target: str, guest: Guest, watch: WatchSpec) -> bool:
    point = watch.area_of(source).point
    return source == target and point != "/" and point not in guest.hidden


def _mounts(source: str, target: str, is_read_only: bool, spec: ScriptSpec) -> Iterator[list[str]]:
    """For the host: which of its mounts, what below that, where to, and how."""
    around = [point for point in spec.mounts if f"{source}/".startswith(f"{point}/")]
    inner = [point for point in spec.mounts if point.startswith(f"{source}/")]
    if around and not os.path.exists(source):
        raise AgentError(f"FATAL: mount source {source} doesn't exist")
    outer = max(around, key=len, default="")
    for point, below in [(outer, source[len(outer) :]), *((point, "") for point in inner)]:
        place = target + (point + below)[len(source) :]
        number = str(spec.mounts.index(point)) if point else "host"
        yield [number, below, place, "ro" if is_read_only else "rw"]


def _forced(options: list[tuple[str, str | None]], env: dict[str, str]) -> dict[str, str]:
    passed = ((_PASSED_IN.fullmatch(name), value) for name, value in env.items())
    forced = {"HOME": env["HOME"]} if "HOME" in env else {}
    forced.update({found[1]: value for found, value in passed if found})
    for name, value in options:
        if name == "env":
            forced.update(item.partition("=")[::2] for item in re.split(r",(?=\w+=)", value or ""))
        elif name == "env-file":
            with open(value or "") as file:
                forced.update(
                    {
                        key: text
                        for key, _, text in re.findall(r"""(?m)^(?:export )?(\w+)=(["']?)(.*)\2$""", file.read())
                    }
                )
        elif name == "home":
            forced["HOME"] = os.path.abspath((value or "").rpartition(":")[2])
    return forced


def _hand_over(listener: socket.socket, request: GuestRequest) -> None:
    with listener.accept()[0] as link:
        rights: Any = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", request.descriptors))]
        link.sendmsg([b"."], rights)
        link.sendall(json.dumps(request).encode())


def _door(key: str) -> str:
    return f"{layout.NOTES}/{key}.socket"
