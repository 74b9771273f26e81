"""srun's options and variables, by what becomes of them. The job script holds the host to the same lists."""

from __future__ import annotations

import re

from ..dialect import Dialect

_SWITCHES = set(
    "contiguous disable-status exact label no-kill overcommit overlap oversubscribe preserve-env quiet "
    "quit-on-interrupt spread-job test-only unbuffered use-min-nodes verbose".split()
)
_OPTIONAL_VALUES = frozenset("exclusive immediate kill-on-bad-exit nice no-kill propagate".split())
_VALUES = set(
    "accel-bind account acctg-freq comment constraint core-spec cores-per-socket cpu-bind cpu-freq cpus-per-gpu "
    "cpus-per-task distribution exclude extra-node-info gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket "
    "gpus-per-task gres gres-flags hint job-name licenses mail-type mail-user mem mem-bind mem-per-cpu mem-per-gpu "
    "mincpus mpi network nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket "
    "partition qos relative reservation signal slurmd-debug sockets-per-node switches threads threads-per-core time "
    "time-min tmp tres-bind tres-per-task wait".split()
)
# They only shape the step, so the host's srun gets them.
FOR_THE_HOST = _SWITCHES | _OPTIONAL_VALUES | _VALUES
# They name files and variables of the container, so the agent carries them out there.
_FOR_THE_AGENT = set("chdir error export input jobid nodefile open-mode output".split())
# They run or read something of the host's, or leave the job.
REFUSED = set(
    "bb bbf bcast-exclude clusters container container-env container-id container-image container-mounts "
    "container-name container-workdir environment epilog gid het-group prolog task-epilog task-prolog uid".split()
)
REFUSED_SWITCHES = {"bcast", "no-allocate", "pty", "send-libs", "x11"}
ALL = FOR_THE_HOST | _FOR_THE_AGENT | REFUSED | REFUSED_SWITCHES | {"multi-prog", "help", "usage", "version"}

# As extended regular expressions, which bash reads too.
VARIABLES = (
    "SRUN_CPUS_PER_TASK|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK|SLURM_(ACCTG_FREQ"
    "|CONSTRAINT|CPU_BIND[A-Z_]*|CPU_FREQ_REQ|CPUS_PER_(GPU|TASK)|DIST_PLANESIZE|DISTRIBUTION|EXACT|EXCLUSIVE"
    "|GPU_(BIND|FREQ)|GPUS(_PER_(NODE|SOCKET|TASK))?|(STEP_)?GRES|GRES_FLAGS|HINT|JOB_NAME|JOB_NUM_NODES|KILL_BAD_EXIT"
    "|LABELIO|MEM_BIND[A-Z_]*|MEM_PER_(CPU|GPU|NODE)|MPI_TYPE|NETWORK|NNODES|NPROCS|NTASKS(_PER_[A-Z]+)?|OVERCOMMIT"
    "|OVERLAP|THREADS_PER_CORE|TRES_(BIND|PER_TASK)|UNBUFFEREDIO|WAIT)"
)
_SHORT = (
    "A account B extra-node-info C constraint c cpus-per-task D chdir E preserve-env e error F nodefile G gpus h help "
    "I immediate i input J job-name K kill-on-bad-exit k no-kill L licenses l label M clusters m distribution N nodes "
    "n ntasks O overcommit o output p partition Q quiet q qos r relative S core-spec s oversubscribe T threads t time "
    "u unbuffered V version v verbose W wait w nodelist X disable-status x exclude Z no-allocate"
).split()
_ALIASES = {"tasks-per-node": "ntasks-per-node", "cpu_bind": "cpu-bind", "mem_bind": "mem-bind"}


def is_read_by_srun(variable: str) -> bool:
    return bool(re.fullmatch(VARIABLES, variable))


def _full_name(typed: str) -> str:
    """srun takes any unique prefix."""
    matches = [typed] if typed in ALL else [name for name in (*ALL, *_ALIASES) if name.startswith(typed)]
    name = matches[0] if len(matches) == 1 else typed
    return _ALIASES.get(name, name)


DIALECT = Dialect(
    dict(zip(_SHORT[::2], _SHORT[1::2])),
    (_VALUES | _FOR_THE_AGENT | REFUSED).__contains__,
    _full_name,
    _OPTIONAL_VALUES,
)
