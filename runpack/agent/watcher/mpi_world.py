"""Stops a program that relies on MPI when the run's processes are not one world. Each would do all the work alone."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Callable, NamedTuple

from .. import failure, layout, mpi
from ..output import await_logs
from ..task_group import JobSpec
from .answerer import Answerer, Stop
from .notes import Answer, Note, Question, Topic

_TAIL_BYTES = 32768
_RELAY_DELAY = 0.5  # for a launcher or a `tee` to pass on what the program has printed
_LOG_PATIENCE = 30.0  # another process may print without end


class Call(NamedTuple):
    """A process's first call of one kind."""

    use: str  # size, part, spawn or abort
    rank: int
    size: int  # of the world
    code: int  # of an abort
    library: str

    @classmethod
    def read(cls, text: str) -> Call:
        use, rank, size, code, library = text.split(" ", 4)
        return cls(use, int(rank), int(size), int(code), library)


class MpiWorld(Answerer):
    def __init__(self, job: JobSpec, step: str, notes: Callable[[], list[Note]]) -> None:
        self._group = job.group(step)
        self._env: dict[str, str] = {}
        self._log_start = 0

    def begin(self, env: dict[str, str]) -> None:
        self._env = env
        with contextlib.suppress(OSError):
            self._log_start = os.path.getsize(self._log)

    @property
    def _log(self) -> str:
        return f"{layout.LOGS}/{self._group.name}.{self._env.get('RANK') or self._env.get('SLURM_PROCID', '0')}.log"

    def answer(self, question: Question) -> Answer | None:
        if question.topic != Topic.USES_MPI:
            return None
        call = Call.read(question.path)
        if not self._group.traits.distributed and call.use == "part":
            self._check_script_step(call.size)
        processes = self._group.nodes * self._group.procs_per_node * self._group.traits.distributed
        is_checked = processes > 1 and self._env.get(mpi.CHECK) != "0"
        if call.use == "abort":
            self._claim_abort(call)
        elif call.use == "spawn":
            # Slurm's PMI-2 would start them on the host, where nothing is frozen.
            if is_checked or mpi.interface(self._env) == "pmi2":
                raise Stop(
                    "the program calls MPI_Comm_spawn, but a run has only the processes that it starts with. "
                    "Start them all at once, as `python -m mpi4py.futures` does.",
                    "mpi_spawn",
                )
        # Libraries ask for the size alone to learn whether they run under MPI, and 1 tells them that they do not.
        elif is_checked and (call.use != "size" or mpi.LAUNCHED in self._env):
            self._check(call.rank, call.size, processes, call.library)
        return None

    def _check_script_step(self, size: int) -> None:
        """A launch script may start its own mpirun in a step, so only a world of one is surely wrong."""
        tasks = int(self._env.get("SLURM_STEP_NUM_TASKS", 1))
        if size == 1 and tasks > 1 and self._env.get(mpi.CHECK) != "0":
            problem = f"MPI's world has a size of 1, but the step has {tasks} tasks"
            raise Stop(f"{problem}. Give srun --mpi=pmix for Open MPI, or --mpi=pmi2 for MPICH.", "mpi_world")

    def _claim_abort(self, call: Call) -> None:
        """Report the failure now, since Slurm answers an abort by killing every agent."""
        is_stopping = os.path.exists(f"{layout.REPORTS}/warned") or os.listdir(layout.SIGNALS)
        if is_stopping or not mpi.interface(self._env):
            return
        time.sleep(_RELAY_DELAY)
        await_logs(_LOG_PATIENCE)
        output = b""
        with contextlib.suppress(OSError), open(self._log, "rb") as log:
            log.seek(max(self._log_start, os.path.getsize(self._log) - _TAIL_BYTES))
            output = log.read()
        rank = int(self._env.get("RANK", call.rank))
        text = output.decode(errors="replace").strip() or "the program called MPI_Abort"
        failure.claim(self._group.name, rank, call.code % 256 or 1, text)

    def _check(self, rank: int, size: int, processes: int, library: str) -> None:
        group, env = self._group, self._env
        is_one_a_task = size > 1 and size == group.nodes * group.tasks_per_node
        if size != processes and not is_one_a_task:
            problem = f"MPI's world has a size of {size}, but the run has {processes} processes"
        elif rank == 0 and env["RANK" if group.traits.tasks_are_ranks else "NODE_RANK"] != "0":
            problem = f"the run has several MPI worlds of size {size}, each with a rank 0"
        else:
            return
        raise Stop(f"{problem}. {self._remedy(size, library)}", "mpi_world")

    def _remedy(self, size: int, library: str) -> str:
        if size > 1:
            return "A script has started its own mpirun. Begin the recipe's command with that, or use --launcher mpi."
        if mpi.LAUNCHED not in self._env:
            return "Start an MPI program with --launcher mpi."
        if self._group.launcher:
            return f"The image's {self._group.launcher[0]} belongs to another MPI than the program's {library}."
        used = mpi.interface(self._env) or "none"
        other = "pmi2" if used == "pmix" or (used == "none" and not library.startswith("libmpi.so.40")) else "pmix"
        return f"The program's {library} does not work with srun's --mpi={used}. Try `srun: --mpi={other}` in the site."
