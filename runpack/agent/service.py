"""Supervises a background step: tells when it is ready, and takes any end that was not asked for as a failure."""

from __future__ import annotations

import contextlib
import http.client
import os
import re
import signal
import sys
import threading
import time
import urllib.parse
from typing import Callable, Mapping, Pattern

from . import addresses, children, failure, layout, listeners
from .job import AgentError, fill, mark
from .processes import Process, ProcessTree
from .rendezvous import LOOPBACK
from .supervisor import Supervisor
from .task_group import JobSpec, Service, TaskGroup, TaskId

_AFTER_THE_OTHERS = 15.0  # a stop reaches it this much later, as the others may use it while they end
_LONGEST_PAUSE = 1.0  # between two looks at whether it is ready
_NOT_READY, _UNREACHABLE = 124, 1
_KEPT_CHARACTERS = 4096
_MEANT_AS_PATTERN = re.compile(r"\\|[.\]][*+]|^\^|\$$")  # as a pattern, `[ready]` would be found in almost any line
_SHELLS = ("sh", "bash", "dash", "zsh")


class Readiness:
    """The tests of `ready`."""

    def __init__(self, service: Service, port: int, late: Mapping[str, str]) -> None:
        self._service = service
        self._port = service.ready_port or port
        self._path = service.ready_http and fill(service.ready_http, late)
        self._awaited = service.ready_log and fill(service.ready_log, late)
        self._pattern: Pattern[str] | None = None
        if self._awaited and _MEANT_AS_PATTERN.search(self._awaited):
            with contextlib.suppress(re.error):  # then it is only a text
                self._pattern = re.compile(self._awaited, re.MULTILINE)
        self.output = ""

    def see(self, lines: bytes) -> None:
        text = self.output + lines.decode(errors="replace")
        if self._awaited and (self._awaited in text or (self._pattern and self._pattern.search(text))):
            self._awaited = None
        self.output = text[-_KEPT_CHARACTERS:]

    def lacks(self) -> str | None:
        """What has not happened yet."""
        if self._awaited:
            return f"it has not printed {self._awaited!r}"
        if not self._service.awaits_port:
            return None
        bound = listeners.addresses_on(self._port)
        if not bound:
            return f"nothing listens on port {self._port}"
        return self._path and self._ask(LOOPBACK if listeners.ANYWHERE in bound else bound[0], self._path)

    def _ask(self, host: str, path: str) -> str | None:
        with contextlib.closing(http.client.HTTPConnection(host, self._port, timeout=10)) as link:
            try:
                link.request("GET", urllib.parse.quote(path, safe="/?&=%:+,"))
                answer = link.getresponse()
                answer.read(1 << 20)
            except (OSError, http.client.HTTPException):
                return f"{path} does not answer"
        return None if 200 <= answer.status < 300 else f"{path} answers with {answer.status}"


class ServiceSupervisor(Supervisor):
    """Watches over a task of a background step. The save signal is not for it, and it outlasts the other steps."""

    def __init__(
        self,
        job: JobSpec,
        group: TaskGroup,
        task: TaskId,
        rank: int | None,
        late: Mapping[str, str],
        on_ready: Callable[[], None],
    ) -> None:
        super().__init__(job._replace(requeue_signal=None), group.name, rank, is_task=True)
        assert group.service
        self._job, self._group = job, group
        self._port = int(late[f"steps.{group.name}.port"])
        self._timeout = group.service.timeout
        self._readiness = Readiness(group.service, self._port, late) if task.leads_group else None
        self._on_ready = on_ready
        self._given_up = 0
        self._is_stop_due = False

    def _on_start(self) -> None:
        if self._readiness:
            threading.Thread(target=self._await_readiness, args=[self._readiness], daemon=True).start()

    def _on_output(self, lines: bytes) -> None:
        if self._readiness:
            self._readiness.see(lines)

    def _await_readiness(self, readiness: Readiness) -> None:
        deadline, pause = time.monotonic() + self._timeout, 0.05
        while not self._has_ended and not self._handled:
            lack = readiness.lacks()
            if not lack:
                self._on_ready()
                try:
                    addresses.announce(self._job, self._group, self._port)
                except (AgentError, OSError) as error:
                    self._give_up(_UNREACHABLE, "unreachable", str(error), "")
                return
            if time.monotonic() > deadline:
                problem = f'step "{self._step}" is not ready after {self._timeout} s: {lack}'
                self._give_up(_NOT_READY, "not_ready", problem, readiness.output)
                return
            time.sleep(pause)
            pause = min(pause * 1.2, _LONGEST_PAUSE)

    def _give_up(self, code: int, cause: str, problem: str, output: str) -> None:
        print(f"runpack: {problem}", file=sys.stderr)
        failure.claim(self._step, None, code, f"{output.rstrip()}\n{problem}".lstrip(), cause=cause)
        self._given_up = code
        self._received.append(signal.SIGINT)  # the main thread stops the program

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGTERM and self._job.requeue_signal and not failure.exists(self._step):
            mark(f"{self._step}.terminated")  # preemption, in which the others save
        else:
            super()._on_signal(number)

    def _on_host_signal(self, name: str) -> None:
        if name == f"{self._step}.end":
            if not children.has_exited(self._child):  # it may have died while this process stalled
                self._handle("stop")
        elif name == "stall":
            self._handle(name)
        elif name == "stop" and not self._is_stop_due:
            self._is_stop_due = True
            self._after(_AFTER_THE_OTHERS, lambda: self._handle("stop"))

    def _is_left_to_slurm(self) -> bool:
        return False

    def _handle(self, event: str) -> None:
        if not self._has_ended:  # a program that has died was not stopped
            super()._handle(event)

    def _receivers(self, number: int, to_supervisors: int, and_child: bool = False) -> dict[Process, int]:
        """A shell passes no TERM on, and the server that it has started need not be a Python program."""
        found = super()._receivers(number, to_supervisors, and_child)
        wrappers, chosen = {os.getpid()}, {process.pid for process in found}
        for process in ProcessTree(self._launchers).descendants(os.getpid()) if number == signal.SIGTERM else ():
            if process.parent in wrappers:
                wrappers.update([process.pid] if process.name in _SHELLS else [])
                found.update({} if process.pid in chosen else {process: number})
        return found

    def _conclude(self, status: int, last_output: str, out_of_memory: bool) -> int:
        if self._given_up or self._handled or f"{self._step}.terminated" in os.listdir(layout.REPORTS):
            return self._given_up
        failure.claim(self._step, self._rank, status, last_output, out_of_memory, None if status else "ended_early")
        return failure.exit_code(status) or 1
