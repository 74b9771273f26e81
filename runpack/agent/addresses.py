"""Tells each task the host and port of the background steps beside it.

A background step's first task reports the names of its node and answers at a door of its own. A later task takes
the first name by which it really reaches that door.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import threading
import time
from typing import Any

from . import layout, listeners, rendezvous
from .job import AgentError, publish
from .rendezvous import LOOPBACK, Master
from .task_group import JobSpec, TaskGroup, TaskId

_PATIENCE = 120  # for a file that another node has written


def choose_port(group: TaskGroup, task: TaskId) -> None:
    """In a background step's first task, and before it meets the others: reserve the step's ports."""
    service = group.service
    if not (service and task.leads_group):
        return
    # Or the server of another run would pass for this one, and answer its trainers.
    fixed = service.ready_port
    if fixed and (listeners.addresses_on(fixed) or not rendezvous.reserve(fixed)):
        raise AgentError(
            f"port {fixed} is already in use on {socket.gethostname()}. "
            f'Give step "{group.name}" a free one with ${{{{ port }}}}.'
        )
    publish(f"{group.name}.port", {"port": service.port or rendezvous.claim_port(service.port_seed)})


def late_values(job: JobSpec, group: TaskGroup, master: Master) -> dict[str, str]:
    """The host and port of each background step that runs by now, this one included."""
    values = {}
    for other in job.groups[: job.groups.index(group) + 1]:
        if other.service:
            host = _own_host(job, group, master) if other == group else _reach(other.name)
            values[f"steps.{other.name}.host"] = host
            values[f"steps.{other.name}.port"] = str(_report(f"{other.name}.port")["port"])
    return values


def announce(job: JobSpec, group: TaskGroup, port: int) -> None:
    """Report that the step is ready, and where. Raises AgentError if those who need it could not reach it."""
    bound = listeners.addresses_on(port)
    is_everywhere = not bound or listeners.ANYWHERE in bound
    if not _is_remote(job, group):
        host = LOOPBACK if is_everywhere else bound[0]
        publish(f"{group.name}.ready", {"names": ["localhost" if host == "::1" else host]})
        return
    outer = [address for address in bound if not listeners.is_loopback(address)]
    if bound and not outer:
        raise AgentError(
            f'step "{group.name}" listens only on {bound[0]}, where other nodes cannot reach it. '
            "Let it listen on 0.0.0.0, as with --host 0.0.0.0."
        )
    where = _open_door() if is_everywhere else {"names": outer}
    publish(f"{group.name}.ready", where)


def _is_remote(job: JobSpec, group: TaskGroup) -> bool:
    return bool(group.service and group.service.is_remote and not job.one_host)


def _own_host(job: JobSpec, group: TaskGroup, master: Master) -> str:
    if group.nodes > 1 or not _is_remote(job, group):
        return master.address
    return next(iter(_outer_addresses([socket.gethostname(), *rendezvous.interfaces()])), LOOPBACK)


def _outer_addresses(names: list[str]) -> list[str]:
    resolved = filter(None, map(rendezvous.resolve, names))
    return [address for address in dict.fromkeys(resolved) if not listeners.is_loopback(address)]


def _open_door() -> dict[str, Any]:
    token, door = os.urandom(8).hex(), socket.socket()
    door.bind(("", 0))
    door.listen(4096)

    def answer() -> None:
        while True:
            with contextlib.suppress(OSError), door.accept()[0] as guest:
                guest.sendall(f"{token}\n".encode())

    threading.Thread(target=answer, daemon=True).start()
    return {"names": [socket.gethostname(), *rendezvous.interfaces()], "door": door.getsockname()[1], "token": token}


def _reach(step: str) -> str:
    where = _report(f"{step}.ready")
    if "door" not in where:
        return str(where["names"][0])
    for timeout in (3, 30):
        for address in _outer_addresses(where["names"]):
            with contextlib.suppress(OSError), socket.create_connection((address, where["door"]), timeout) as link:
                if rendezvous.read_line(link, 60) == where["token"]:
                    return address
    raise AgentError(
        f'{socket.gethostname()} cannot reach step "{step}" on {where["names"][0]}. '
        "Check the firewall between the nodes."
    )


def _report(name: str) -> Any:
    deadline = time.monotonic() + _PATIENCE
    while name not in os.listdir(layout.REPORTS):  # listing, unlike stat, gets past NFS's cache
        if time.monotonic() > deadline:
            raise AgentError(f"the report {name} of a background step never arrived")
        time.sleep(0.2)
    with open(f"{layout.REPORTS}/{name}") as file:
        return json.load(file)
