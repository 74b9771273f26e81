"""The variables that a script and its tasks start with."""

from __future__ import annotations

import os

from .. import environment, gpu_driver, layout
from ..job import fill, variables_in
from ..network.settings import NodeNetwork
from ..task_group import JobSpec, TaskGroup
from . import local, modules
from .spec import JOB_VARIABLES, SHELL_VARIABLES, STAND_INS, ScriptSpec
from .srun_options import is_read_by_srun
from .steps import StepRequest

TMP = f"{layout.TMP}/node0"  # one name for all nodes, since tasks inherit it
_MODULE_FUNCTIONS = {
    "BASH_FUNC_module%%": f'() {{  eval "$({STAND_INS}/modulecmd bash "$@")"\n}}',
    "BASH_FUNC_ml%%": f'() {{  eval "$({STAND_INS}/modulecmd bash ml "$@")"\n}}',
}
# For a script that replaces PATH as a whole, as a login shell does.
_FINDS_STAND_INS = {
    "BASH_FUNC_command_not_found_handle%%": f'() {{  [[ ! -x {STAND_INS}/$1 ]] || exec "{STAND_INS}/$@";\n'
    ' echo "$0: line $BASH_LINENO: $1: command not found" 1>&2;\n return 127\n}'
}


def of_script(job: JobSpec, group: TaskGroup, spec: ScriptSpec, own: dict[str, str]) -> dict[str, str]:
    """Later ones win: the submitting shell, the image, the node, the recipe and site, and what the job has set."""
    shell, of_job = _read(SHELL_VARIABLES), _read(JOB_VARIABLES)
    defaults = {**environment.node_caches(TMP), **environment.FIXED_HASHES, "PYTHONFAULTHANDLER": "1"}
    env = {**defaults, **_FINDS_STAND_INS, **shell, **job.image_env}
    chosen, network = {name: fill(value, {"tmp": TMP}) for name, value in group.variables.items()}, NodeNetwork(job)
    env.update(network.variables(chosen), **chosen)
    modules.undo(spec.module_calls, env)
    env.update(network.search_path(env.get("LD_LIBRARY_PATH", "")))
    env.update(HOME=job.watch.home, PWD=job.workdir)
    env.update(dict.fromkeys(("USER", "LOGNAME"), own["RUNPACK_USER"]) if own["RUNPACK_USER"] and not shell else {})
    env["PATH"] = ":".join([STAND_INS, env.get("PATH") or os.environ["PATH"]])
    env = gpu_driver.in_reach(env)
    if spec.modules or spec.module_calls or "MODULEPATH" in shell:
        env.update(_MODULE_FUNCTIONS)
    env.update(of_job)
    env.update({} if spec.has_slurm else local.job_variables(spec.shape))
    env.update({name: value for name, value in own.items() if not _is_of_runpack(name)})
    env.update(spec.variables, **environment.choice_of_gpus(chosen))
    env.update(network.relocated(env))
    first_job, *first_array = own["RUNPACK_FIRST_IDS"].split()
    env.update(SLURM_JOB_ID=first_job, SLURM_JOBID=first_job)
    if "SLURM_ARRAY_TASK_ID" in env:
        env["SLURM_ARRAY_JOB_ID"] = "".join(first_array) or first_job
    if own["RUNPACK_ATTEMPT"] != "1":  # to the script, a resume is a requeue
        env["SLURM_RESTART_COUNT"] = str(int(own["RUNPACK_ATTEMPT"]) - 1)
    return _with_temporary_folder(env, shell.get("TMPDIR"), own.get("RUNPACK_TMPDIR"))


def of_task(request: StepRequest, own: dict[str, str], secrets: list[str]) -> dict[str, str]:
    """What Slurm has set for this task, on top of what the script exported."""
    env = {name: value for name, value in request.variables.items() if name in own or not is_read_by_srun(name)}
    for name, value in own.items():
        is_new = is_read_by_srun(name) or value != request.given.get(name)
        is_new &= request.exports_all or not name.startswith("SRUN_")  # srun sets these for itself
        if is_new and name not in secrets and not _is_of_runpack(name):
            env[name] = value
    return gpu_driver.in_reach(env)


def secret_names(job: JobSpec, own: dict[str, str]) -> list[str]:
    return [*job.secrets, *own.get("RUNPACK_SECRETS", "").split()]


def secret_values(job: JobSpec, env: dict[str, str], own: dict[str, str]) -> list[str]:
    return [source[name] for name in secret_names(job, own) for source in (env, own) if name in source]


def _is_of_runpack(name: str) -> bool:
    """Also those that tell of options which runpack gives to sbatch and srun."""
    return name.startswith("RUNPACK_") or name in ("SLURM_EXPORT_ENV", "SLURM_OPEN_MODE", "SLURM_PMIX_TMPDIR")


def _with_temporary_folder(env: dict[str, str], of_shell: str | None, of_job: str | None) -> dict[str, str]:
    """The user's own TMPDIR stays, as nodes may share it. One that the site makes for each job becomes private."""
    if of_job == "/tmp" or (of_job and of_job == of_shell and os.access(of_job, os.W_OK)):
        return dict(env, TMPDIR=of_job)
    private = {name: TMP for name, value in env.items() if value == of_job or name == "SLURM_TMPDIR"}
    return dict(env, **dict(private, TMPDIR=TMP))


def _read(path: str) -> dict[str, str]:
    if not os.path.exists(path):
        return {}
    with open(path, "rb") as file:
        return variables_in(file.read())
