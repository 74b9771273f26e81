"""Chooses the agent's role: a task of a step, a shell, a rank, a visitor, `scontrol`, or a part of a launch script.

Each role imports only its own modules, since the agent starts often and from an image that is slow to read. It does so
before its program starts, when an import can neither stall that nor find the mounts gone.
"""

from __future__ import annotations

import os
import sys

from . import failure, layout
from .job import AgentError
from .starting import CANNOT_START
from .task_group import JobSpec


def main(arguments: list[str]) -> int:
    role, rest = arguments[0], arguments[1:]
    job = JobSpec.read(layout.SETTINGS)
    if role == "scontrol":
        from . import scontrol

        return scontrol.main(job, rest)
    if role == "attach":
        from . import visitor

        return visitor.main(job, *rest)
    if role in ("script", "step", "guest"):
        from .batch import roles

        return roles.main(role, job, rest[0])
    group = job.group(os.environ["RUNPACK_STEP"] if role == "rank" else rest[0])
    try:
        if role == "rank":
            from . import rank

            return rank.run(job, group, rest)
        from . import task

        return task.run(job, group, interactive=role == "shell")
    except AgentError as error:
        print(f"runpack: {error}", file=sys.stderr)
        failure.claim(group.name, None, CANNOT_START, str(error))
        return CANNOT_START
