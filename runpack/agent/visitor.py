"""`runpack attach`: becomes a command that sees a running job's files, and is no part of that job."""

from __future__ import annotations

import base64
import json
import os
import re
import shutil
import sys

from . import layout, machine, mpi, task_variables
from .job import AgentError, take_task_variables
from .rendezvous import Master
from .starting import CANNOT_START, become, enter_folder
from .task_group import JobSpec, LauncherTraits, TaskId

_OF_THE_RANKS = ("MASTER_ADDR", "MASTER_PORT", "RUNPACK_FINISHED", "JAX_COORDINATOR_ADDRESS")


def main(job: JobSpec, step: str, encoded_command: str) -> int:
    """Its failures are not the job's, so it reports none."""
    try:
        machine.check_mounts(job)
        env = _variables(job, step)
        argv = json.loads(base64.b64decode(encoded_command)) or [shutil.which("bash", path=env["PATH"]) or "sh"]
        enter_folder(job.workdir)
        become(argv, env)
    except AgentError as error:
        print(f"runpack: {error}", file=sys.stderr)
    return CANNOT_START


def _variables(job: JobSpec, step: str) -> dict[str, str]:
    """The step's, as for one process by itself: with the ranks' address, a program would join their group."""
    own = take_task_variables()
    node, task, master = int(own.pop("RUNPACK_NODE")), TaskId(0, 0), Master("127.0.0.1", 0, "127.0.0.1")
    del own["RUNPACK_LOCAL_TASK"]
    group = job.group(step)._replace(
        nodes=1, tasks_per_node=1, procs_per_node=1, first_node=node, traits=LauncherTraits(False, False, False)
    )
    known = {"", "tmp", "config", "job_id"}
    variables = {
        name: value for name, value in group.variables.items() if known >= set(re.findall(r"@\{([\w.-]*)\}", value))
    }
    env = task_variables.for_task(
        job._replace(requeue_signal=None), group._replace(variables=variables), task, master, own
    )
    if not os.path.isdir(env["TMPDIR"]):  # a launch script has one name for all nodes
        env["TMPDIR"] = f"{layout.TMP}/node0"
    return {name: value for name, value in mpi.without_pmi(env).items() if name not in _OF_THE_RANKS}
