"""Stands in for `scontrol`, which no image has, in the two uses that training programs make of it."""

from __future__ import annotations

import os
import sys

from . import hostlist
from .job import mark
from .task_group import JobSpec


def main(job: JobSpec, arguments: list[str]) -> int:
    if arguments[:1] == ["requeue"]:
        if not job.requeue_signal:
            return _refuse("the job is not requeued, as its recipe has no `requeue`")
        mark("requeue")
    elif arguments[:2] in (["show", "hostname"], ["show", "hostnames"]):
        names = hostlist.expand(",".join(arguments[2:])) or hostlist.of_step(os.environ, int(os.environ["NNODES"]))
        sys.stdout.write("".join(f"{name}\n" for name in names))
    else:
        return _refuse("inside a runpack job, there are only `show hostnames` and `requeue`")
    return 0


def _refuse(reason: str) -> int:
    print(f"scontrol: {reason}", file=sys.stderr)
    return 1
