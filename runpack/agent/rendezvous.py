"""Agrees on a master address that other nodes really reach, and on a port that is free.

A node's name may resolve to loopback or not at all, so nothing is assumed: the first task listens,
every other task connects, and the address that they arrived at becomes MASTER_ADDR.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import random
import socket
import struct
import time
from typing import Any, NamedTuple

from . import layout
from .job import AgentError, publish
from .task_group import TaskGroup, TaskId

LOOPBACK = "127.0.0.1"
_PORTS = range(20000, 32768)  # below Linux's ephemeral ports, which any connection may take
_PATIENCE = 900  # a cold image on a busy file system starts slowly
_SIOCGIFADDR = 0x8915

_claims: list[socket.socket] = []


class Master(NamedTuple):
    address: str
    port: int
    own_address: str  # this task's end of the route to it


def meet(group: TaskGroup, task: TaskId, one_host: bool) -> Master:
    """Wait for the group's other tasks, and return the address and port that they all use."""
    guests = group.nodes * group.tasks_per_node - 1
    if task.leads_group:
        port = claim_port()
        address = _host(group, guests, port, one_host) if guests else LOOPBACK
        return Master(address, port, address)
    return _visit(_await_invitation(group), task)


def interfaces() -> dict[str, str]:
    """Each IPv4 address of this node, and the name of its interface."""
    found = {}
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                found[socket.inet_ntoa(answer[20:24])] = name
    return found


def resolve(name: str) -> str | None:
    try:
        return socket.gethostbyname(name.encode())  # type: ignore[arg-type]  # a text would load the codec of IDNA
    except OSError:
        return None


def claim_port(seed: str | None = None) -> int:
    """Find a free port, and reserve it. With a seed it is the same each time, unless that one is taken."""
    for port in random.Random(seed).sample(_PORTS, 500):
        with contextlib.suppress(OSError), socket.socket() as trial:
            if reserve(port):  # first, or the trial could get in the way of the program that has the port
                trial.bind(("", port))
                return port
    raise AgentError(f"no port is free on {socket.gethostname()}")


def reserve(port: int) -> bool:
    """Until the program binds a port, holding its UDP twin keeps other jobs off it."""
    claim = socket.socket(type=socket.SOCK_DGRAM)
    try:
        claim.bind(("", port))
    except OSError:
        claim.close()
        return False
    _claims.append(claim)
    return True


def _host(group: TaskGroup, guests: int, port: int, one_host: bool) -> str:
    token = os.urandom(8).hex()
    others = [address for address in interfaces() if not address.startswith("127.")]
    arrived: list[socket.socket] = []
    with socket.socket() as listener:
        listener.bind((LOOPBACK if one_host else "", 0))
        listener.listen(4096)
        listener.settimeout(_PATIENCE)
        names = [LOOPBACK] if one_host else [socket.gethostname(), *others]
        invitation = {"names": names, "door": listener.getsockname()[1], "token": token}
        publish(group.name + ".invitation", invitation)
        address = LOOPBACK if one_host else None
        while guests:
            try:
                guest, _ = listener.accept()
            except socket.timeout:
                raise AgentError(f"rendezvous timed out: {guests} task(s) never reached the first node") from None
            greeting = read_line(guest, 5)
            if greeting not in (token + " near", token + " far"):
                guest.close()
                continue
            guests -= 1
            guest.sendall(b"welcome\n")
            arrived.append(guest)
            if greeting.endswith("far"):
                address = address or guest.getsockname()[0]
            while address and arrived:  # answered at once, as thousands of open sockets would hit the limit
                with arrived.pop() as waiting:
                    waiting.sendall(f"{address} {port}\n".encode())
    assert address
    return address


def _await_invitation(group: TaskGroup) -> Any:
    name, pause = group.name + ".invitation", 0.02
    deadline = time.monotonic() + _PATIENCE
    while name not in os.listdir(layout.REPORTS):  # listing, unlike stat, gets past NFS's cache
        if time.monotonic() > deadline or "stop" in os.listdir(layout.SIGNALS):
            raise AgentError("rendezvous timed out: the first task never started")
        time.sleep(pause)
        pause = min(pause * 1.2, 1)
    with open(f"{layout.REPORTS}/{name}") as file:
        return json.load(file)


def _visit(invitation: Any, task: TaskId) -> Master:
    names = invitation["names"] if task.node_rank else [LOOPBACK]
    greeting = f"{invitation['token']} {'far' if task.node_rank else 'near'}\n"
    for timeout in (3, 30):
        for address in filter(None, map(resolve, names)):
            with contextlib.suppress(OSError), socket.create_connection((address, invitation["door"]), timeout) as link:
                link.sendall(greeting.encode())
                if read_line(link, 60) == "welcome":
                    master, _, port = read_line(link, _PATIENCE).partition(" ")
                    if not port:
                        raise AgentError("rendezvous timed out: the first task gave up")
                    return Master(master, int(port), _route_to(master))
    raise AgentError(f"rendezvous failed: {socket.gethostname()} cannot reach the first node at {', '.join(names)}")


def _route_to(address: str) -> str:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))  # sends nothing
        return str(probe.getsockname()[0])


def read_line(link: socket.socket, timeout: float) -> str:
    link.settimeout(timeout)
    try:
        with link.makefile("rb", buffering=0) as stream:
            return stream.readline(100).decode(errors="replace").strip()
    except OSError:
        return ""
