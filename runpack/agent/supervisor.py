"""Runs one child to its end: keeps its log, relays signals, reports its failure and leaves nothing behind.

Each task has a supervisor. Where the task runs a launcher, each rank has another one below it.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from typing import BinaryIO, Callable

from . import children, failure, layout, mpi, processes
from .job import mark, noting_loss
from .output import Stream
from .processes import Process, ProcessTree
from .save_signal import SaveSignal, has_started_over, report_log
from .starting import cannot_start
from .task_group import JobSpec
from .tracker import Bystander, is_in_own_group

_WARN, _DUMP = signal.SIGUSR1, signal.SIGUSR2  # from one supervisor to another
_STOP_GRACE = 10.0
_DRAIN_GRACE = 2.0
_HANDLER_GRACE = 20.0  # for a program that is still starting to install its handler


class Supervisor:
    """Watches over a task's program, or with `is_task` false over one rank below a launcher."""

    def __init__(self, job: JobSpec, step: str, rank: int | None, is_task: bool) -> None:
        self._step = step
        self._rank = rank
        self._is_task = is_task
        self._log = None if rank is None else f"{layout.LOGS}/{step}.{rank}.log"
        self._log_start = 0
        self._secrets = job.secrets
        self._launchers = job.launcher_pattern
        name = job.requeue_signal
        self._warning = SaveSignal(getattr(signal, f"SIG{name}"), step) if name else None
        self._handler_grace = min(_HANDLER_GRACE, job.requeue_before / 3)
        self._poll_interval: float | None = job.poll_interval if is_task else None
        self._handled: set[str] = set()
        self._received: list[int] = []
        self._timers: list[tuple[float, Callable[[], object]]] = []
        self._is_warning_due = False
        self._has_slurm = not job.one_host
        self._bystander: Bystander | None = None
        self._is_shielded = False
        self._is_terminated = False
        self._was_term_for_all = False
        self._has_ended = False
        self._child = 0

    def run(self, argv: list[str], env: dict[str, str], on_end: Callable[[], None] = lambda: None) -> int:
        """Give the exit code. `on_end` is called when no process is left, and before a failure is reported."""
        children.adopt_orphans()
        wake = self._catch_signals()
        oom_kills = failure.oom_kills()
        env = self._warning.watched(env) if self._warning else env
        try:
            pipe = subprocess.PIPE
            child = subprocess.Popen(argv, env=env, stdout=pipe, stderr=pipe, pass_fds=mpi.descriptors(env))
        except OSError as error:
            raise cannot_start(argv[0], env, error) from None
        assert child.stdout and child.stderr
        self._is_shielded = "RUNPACK_SLURMSTEPD" in env
        self._bystander = Bystander() if self._has_slurm else None
        self._child = child.pid
        with contextlib.ExitStack() as stack:
            log: BinaryIO | None = None
            with noting_loss():
                if self._log:
                    log = stack.enter_context(open(self._log, "ab", buffering=0))
                    self._log_start = log.tell()
            secrets = [env[name] for name in self._secrets if name in env]
            out = Stream(child.stdout.fileno(), 1, log, secrets, self._on_output)
            err = Stream(child.stderr.fileno(), 2, log, secrets, self._on_output)
            self._on_start()
            status = self._watch([out, err], wake)
            with noting_loss():  # NFS reports a full disk only now
                stack.close()
        last_output = (err.tail or out.tail).decode(errors="replace")
        killed_for_memory = failure.is_out_of_memory(status, oom_kills)
        if status and not self._handled and mpi.dies_with_program(env):
            failure.claim(self._step, self._rank, status, last_output, killed_for_memory)
        if self._bystander:
            self._bystander.dismiss()
        leftovers = self._kill_all()
        on_end()
        if leftovers and not status and not self._handled:
            print(f"runpack: warning: the program left {', '.join(leftovers)} running; stopped", file=sys.stderr)
        return self._conclude(status, last_output, killed_for_memory)

    def _on_start(self) -> None:
        """Called once the child runs."""

    def _on_output(self, lines: bytes) -> None:
        """Called with what the child prints."""

    def _conclude(self, status: int, last_output: str, out_of_memory: bool) -> int:
        """Report how the child has ended, and give the exit code."""
        # Slurm's TERM may have reached the program too, whatever it does with the save signal.
        is_terminated = self._is_terminated and "warn" in self._handled and (status or self._was_term_for_all)
        is_stopped = self._warning and (self._warning.has_stopped(status) or is_terminated)
        if is_stopped:
            mark(f"{self._step}.stopped")
            if self._log and self._rank == 0 and not status:
                report_log(self._step, self._log, self._log_start)
        # After the signal any exit code is a way to stop, but a traceback is worth showing.
        is_failure = failure.TRACEBACK in last_output if is_stopped else True
        if status and is_failure and not self._handled & {"stop", "stall"}:
            failure.claim(self._step, self._rank, status, last_output, out_of_memory)
        is_ended_by_slurm = self._is_task and not self._warning and self._is_left_to_slurm()
        if is_ended_by_slurm:
            mark(f"{self._step}.terminated")
        # A failing task would make Slurm kill the ranks that are still saving or dumping.
        return 0 if is_ended_by_slurm or self._handled & {"warn", "stall"} else failure.exit_code(status)

    def _catch_signals(self) -> int:
        wake, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, _WARN, _DUMP):
            signal.signal(number, lambda number, _frame: self._received.append(number))
        return wake

    def _watch(self, streams: list[Stream], wake: int) -> int:
        flowing = {stream.source: stream for stream in streams}
        status, give_up = None, float("inf")
        if self._poll_interval:
            self._poll()
        while status is None or (flowing and time.monotonic() < give_up):
            pause = min([0.25, *(moment - time.monotonic() for moment, _ in self._timers)])
            for ready in select.select([wake, *flowing], [], [], max(pause, 0))[0]:
                if ready == wake:
                    os.read(wake, 1024)
                elif not flowing[ready].pump():
                    flowing.pop(ready).finish()
            for stream in streams:
                stream.flush_overdue()
            while self._received:
                self._on_signal(self._received.pop(0))
            for timer in [timer for timer in self._timers if timer[0] <= time.monotonic()]:
                self._timers.remove(timer)
                timer[1]()
            ended = children.reap(self._child)
            if ended is not None:  # what the child left running may hold its pipes open
                self._has_ended = True
                status, give_up = ended, time.monotonic() + (_STOP_GRACE if self._handled else _DRAIN_GRACE)
        for stream in streams:
            stream.finish()
        return status

    def _poll(self) -> None:
        """Act on the host's signals. They are files, which reach a task the same way under every runtime."""
        assert self._poll_interval
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(layout.SIGNALS)):
                self._on_host_signal(name)
        self._after(self._poll_interval, self._poll)

    def _on_host_signal(self, name: str) -> None:
        assert self._poll_interval
        if name in ("stop", "stall"):
            self._handle(name)
        elif name == "warn" and not self._is_warning_due:
            self._is_warning_due = True
            self._after(_until_all_have_seen(name, self._poll_interval), lambda: self._handle("warn"))

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGCHLD:
            return
        if number == _DUMP and not self._is_task:
            self._handle("stall")
        elif number == _WARN and self._warning:
            self._handle("warn")
        elif number in (_WARN, _DUMP):
            self._relay(number, to_supervisors=number)
        elif number == signal.SIGTERM:
            if not self._is_terminated:
                self._is_terminated = True
                self._was_term_for_all = bool(self._bystander and self._bystander.has_got(number))
            is_preempted = self._is_task and self._warning and not self._is_over()
            self._handle("warn" if is_preempted else "stop")  # Slurm follows up with KILL
        else:
            self._handle("stop")

    def _is_left_to_slurm(self) -> bool:
        """Whether Slurm ends a sound job, so that the program has the cluster's own time to save."""
        if not (self._has_slurm and self._is_terminated) or failure.exists(self._step):
            return False
        signals = os.listdir(layout.SIGNALS)
        return "stop" not in signals or "ending" in signals

    def _is_over(self) -> bool:
        return "stop" in os.listdir(layout.SIGNALS) or (failure.exists(self._step) and "warn" not in self._handled)

    def _handle(self, event: str) -> None:
        if event in self._handled:
            return
        self._handled.add(event)
        if event == "warn" and self._warning:
            if self._is_task:
                mark("warned")
            has_time = os.path.exists(f"{layout.SIGNALS}/warn")  # as a preempted job has not
            self._warn(self._warning, time.monotonic() + self._handler_grace * has_time)
        elif event == "stall":
            # All ranks freeze before any dies, or a peer's death would unwind the stacks worth seeing.
            self._relay(signal.SIGSTOP, to_supervisors=_DUMP)
            self._after(6, self._dump_stacks)
            self._after(12, self._kill_all)
        elif event == "stop":
            has_reached = self._was_term_for_all and not self._is_shielded
            for found in self._receivers(signal.SIGTERM, to_supervisors=signal.SIGTERM, and_child=True):
                if not (has_reached and is_in_own_group(found.pid)):
                    processes.send([found.pid], signal.SIGTERM)
            self._after(_STOP_GRACE, self._end_grace)

    def _end_grace(self) -> None:
        if self._is_left_to_slurm():
            self._after(1, self._end_grace)
        else:
            self._kill_all()

    def _warn(self, warning: SaveSignal, deadline: float) -> None:
        """Send the save signal once it would kill nobody, or at the deadline."""
        if self._has_ended:
            return
        signals = self._receivers(warning.number, to_supervisors=_WARN)
        if time.monotonic() < deadline and any(found.dies_of(number) for found, number in signals.items()):
            self._after(0.25, lambda: self._warn(warning, deadline))
            return
        warning.goes_to([found for found in signals if not found.is_supervisor])
        with contextlib.suppress(OSError):
            if self._log and self._rank == 0 and has_started_over(self._log, self._log_start):
                mark(f"{self._step}.started-over")
        for found, number in signals.items():
            processes.send([found.pid], number)

    def _dump_stacks(self) -> None:
        """Abort the frozen ranks, on which PYTHONFAULTHANDLER makes Python print every thread's stack."""
        trainers = ProcessTree(self._launchers).trainers(os.getpid(), signal.SIGABRT)
        frozen = [found.pid for found in trainers if not found.is_supervisor]
        processes.forbid_core_files(frozen)
        processes.send(frozen, signal.SIGABRT)
        processes.send(frozen, signal.SIGCONT)

    def _relay(self, number: int, to_supervisors: int) -> None:
        for process, chosen in self._receivers(number, to_supervisors).items():
            processes.send([process.pid], chosen)

    def _receivers(self, number: int, to_supervisors: int, and_child: bool = False) -> dict[Process, int]:
        tree = ProcessTree(self._launchers)
        found = tree.trainers(os.getpid(), number)
        if and_child or not found:
            found += [process for process in tree.descendants(os.getpid()) if process.pid == self._child]
        return {process: to_supervisors if process.is_supervisor else number for process in found}

    def _kill_all(self) -> list[str]:
        """Kill every descendant, and name those that were still running, less the monitor that wandb always leaves."""
        left = list(ProcessTree(self._launchers).descendants(os.getpid()))
        processes.send([process.pid for process in left], signal.SIGKILL)
        return sorted({process.name for process in left if not process.name.startswith("wandb-")})

    def _after(self, seconds: float, action: Callable[[], object]) -> None:
        self._timers.append((time.monotonic() + seconds, action))


def _until_all_have_seen(name: str, poll_interval: float) -> float:
    """The seconds to wait so that all tasks act at one moment, since a handler that saves often joins a collective."""
    longest = poll_interval + 2
    try:
        with open(f"{layout.SIGNALS}/{name}") as file:
            return min(int(file.read()) + longest - time.time(), longest)
    except (OSError, ValueError):
        return 0
