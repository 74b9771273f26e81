"""Fails a run whose script goes on without a program that the host has. All other misses are judged on the host."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Callable

from .. import layout
from ..job import noting_loss
from ..task_group import JobSpec
from .answerer import Answerer, Stop
from .notes import Answer, Note, Question, Topic
from .spec import Holder

# An image leaves these out on purpose: they must be the node's own, or mean nothing in a job.
MACHINES_PROGRAM = re.compile(
    r"nvidia-.*|(rocm|amd|xpu|hl)-smi|s(acct|acctmgr|alloc|attach|batch|bcast|cancel|control|crontab|diag|info|prio"
    r"|queue|report|run|share|stat|trigger|view)|slurm\w*d|apptainer|(run-)?singularity|runpack"
)
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_MOST_REPORTS = 20
_DEEPEST = 50


class MissedPrograms(Answerer):
    def __init__(self, job: JobSpec, step: str, notes: Callable[[], list[Note]]) -> None:
        self._spec, self._step = job.watch, step
        self._reported: set[str] = set()

    def answer(self, question: Question) -> Answer | None:
        lacking, is_start = self._spec.lacking, question.topic in (Topic.HAS_NO_COMMAND, Topic.HAS_NO_PROGRAM)
        if not is_start or lacking is None or self._is_a_trial(question.process):
            return None
        name = os.path.basename(question.path)
        if question.topic == Topic.HAS_NO_COMMAND and name in lacking.split("/"):
            raise Stop(f"a script could not start {name}, which the host has and the bundle lacks", "missed")
        if question.topic == Topic.HAS_NO_PROGRAM:
            self._report(os.path.realpath(question.path))
        return None

    def _is_a_trial(self, asker: int) -> bool:
        """Whether a program ran a command through a shell and keeps its errors to itself, as a library does."""
        with contextlib.suppress(OSError, ValueError):
            process = asker
            for _ in range(_DEEPEST):
                words = os.fsdecode(_about(process, "cmdline")).split("\0")
                is_shell = os.path.basename(words[0]) in _SHELLS
                if process == asker and os.path.basename(words[0]).startswith("python"):
                    return True  # its words only looked like a shell's
                if layout.AGENT in words or (is_shell and self._runs_users_script(process, words[1:])):
                    return False
                if not is_shell and process != asker:
                    return os.readlink(f"/proc/{asker}/fd/2") != os.readlink(f"/proc/{process}/fd/2")
                process = int(_about(process, "stat").rpartition(b")")[2].split()[1])
        return False

    def _runs_users_script(self, process: int, arguments: list[str]) -> bool:
        if any(word.startswith("-") and not word.startswith("--") and word.endswith("c") for word in arguments[:2]):
            return False
        script = next((word for word in arguments if not word.startswith("-")), "")
        path = os.path.realpath(os.path.join(f"/proc/{process}/cwd", script))
        return self._spec.area_of(path).holder is not Holder.IMAGE

    def _report(self, path: str) -> None:
        """For the job script, which can look at the host."""
        is_hidden = self._spec.area_of(path).holder in (Holder.CODE, Holder.IMAGE, Holder.TEMPORARY)
        is_new = path not in self._reported and len(self._reported) < _MOST_REPORTS
        if is_hidden and is_new and not MACHINES_PROGRAM.fullmatch(os.path.basename(path)):
            self._reported.add(path)
            with noting_loss(), open(f"{layout.REPORTS}/{self._step}.{os.urandom(4).hex()}.not-started", "wb") as file:
                file.write(os.fsencode(path))


def _about(process: int, name: str) -> bytes:
    with open(f"/proc/{process}/{name}", "rb") as file:
        return file.read()
