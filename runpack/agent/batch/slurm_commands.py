"""Stands in for scontrol and the other commands that the host answers, and for ssh to the job's own nodes."""

from __future__ import annotations

import os
import re
import shutil
import sys
from typing import Callable

from .. import hostlist
from ..job import AgentError
from ..output import write_all
from . import desk, srun, steps
from .container import Container
from .spec import STAND_INS, ScriptSpec

_SSH_VALUES = "BbcDEeFIiJLlmOoPpQRSWw"  # the options that take one


def main(program: str, words: list[str], env: dict[str, str]) -> int:
    own: dict[str, Callable[[list[str], dict[str, str]], int]] = {
        "nvidia-smi": nvidia_smi,
        "salloc": sbatch,
        "sbatch": sbatch,
        "sbcast": sbcast,
        "scancel": scancel,
        "scontrol": scontrol,
        "ssh": ssh,
    }
    return own[program](words, env) if program in own else ask_host(program, words)


def ask_host(program: str, words: list[str]) -> int:
    words = words if program == "nvidia-smi" else _with_real_ids(words)
    return desk.Call([program, *words]).finish(lambda data: write_all(1, data), lambda data: write_all(2, data))


def scontrol(words: list[str], env: dict[str, str]) -> int:
    spec = ScriptSpec.read()
    if words[:1] == ["show"] and re.fullmatch("hostn(a(m(es?)?)?)?", "".join(words[1:2])):
        names = hostlist.expand(",".join(words[2:]) or env.get("SLURM_JOB_NODELIST", ""))
        sys.stdout.write("".join(f"{name}\n" for name in names))
        return 0
    if not spec.has_slurm:
        raise AgentError("without Slurm, there is only `show hostnames`")
    code, output = desk.output_of(["scontrol", *_with_real_ids(words)])
    given = Container.find().given
    own = {"Command": spec.path, "WorkDir": given["RUNPACK_WORKDIR"]}
    own.update(StdOut=given.get("RUNPACK_STDOUT", ""), StdErr=given.get("RUNPACK_STDERR", ""))

    def as_submitted(job: str) -> str:
        if not job.startswith(f"JobId={given['SLURM_JOB_ID']} "):
            return job
        field = rf"(?m)(?<= )({'|'.join(own)})=(.*?)(?= [A-Z]\w+=| ?$)"
        return re.sub(field, lambda found: f"{found[1]}={own[found[1]] or found[2]}", job)

    write_all(1, os.fsencode("".join(map(as_submitted, re.split("(?m)^(?=JobId=)", os.fsdecode(output))))))
    return code


def scancel(words: list[str], _env: dict[str, str]) -> int:
    sends_other = any(re.fullmatch(r"(-s|--sig\w*=)?(SIG)?USR\d", word) for word in words)  # such as the one to save
    for number in () if sends_other else re.findall(r"(?m)^[\d_]+\.(\d+)$", "\n".join(words)):
        steps.note_cancel(number)
    return ask_host("scancel", words)


def sbcast(words: list[str], env: dict[str, str]) -> int:
    """A step copies the file, so that each node has it where its tasks will look."""
    if len(words) < 2:
        raise AgentError("it needs a source and a target")
    source, target = words[-2:]
    os.dup2(os.open(source, os.O_RDONLY), 0)
    target = os.path.join(target, os.path.basename(source)) if target.endswith("/") else target
    copy = 'new=$0.$SLURM_PROCID.new && cat >"$new" && chmod "$1" "$new" && mv -f "$new" "$0"'
    nodes = env["SLURM_JOB_NUM_NODES"]
    place = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
    return _step_beside([*place, "sh", "-c", copy, target, f"{os.fstat(0).st_mode & 0o777:o}"], env)


def _step_beside(words: list[str], env: dict[str, str]) -> int:
    """Given memory by the CPU, Slurm 22.05 refuses even an overlapping step while another holds that memory."""
    kept = {name: value for name, value in env.items() if name != "SLURM_MEM_PER_CPU"}
    return srun.main(["--overlap", "--quiet", *words], kept)


def nvidia_smi(words: list[str], env: dict[str, str]) -> int:
    """The runtime brings the real one in where the node has the driver."""
    real = _further_on_path("nvidia-smi", env)
    return os.execve(real, [real, *words], env) if real else ask_host("nvidia-smi", words)


def ssh(words: list[str], env: dict[str, str]) -> int:
    """A real ssh would start the command outside the container, in the live checkout."""
    rest, flags = list(words), _take_ssh_options(words)
    host = words.pop(0).rpartition("@")[2] if words else ""
    flags += _take_ssh_options(words)
    nodes = hostlist.expand(env.get("SLURM_JOB_NODELIST", ""))
    node = env.get("SLURMD_NODENAME") if host == "localhost" else host if host in nodes else host.partition(".")[0]
    if node in nodes and words:
        place = ["--nodes=1", "--ntasks=1", f"--nodelist={node}", f"--chdir={env['HOME']}"]
        return _step_beside([*place, *["--input=none"] * ("n" in flags), "bash", "-c", " ".join(words)], env)
    real = _further_on_path("ssh", env)
    if not real:
        raise AgentError(f"{host} is not a node of this job, and the image has no ssh")
    return os.execve(real, [real, *rest], env)


def sbatch(_words: list[str], _env: dict[str, str]) -> int:
    Container.find().stop(
        "the script submits another job, which would not be frozen. Submit that one with `runpack sbatch "
        "--dependency`, or go on in this one with `scontrol requeue $SLURM_JOB_ID`",
        "refused",
    )


def _with_real_ids(words: list[str]) -> list[str]:
    """The script of a resumed or repeated run knows its job by the first one's ids."""
    given = Container.find().given
    (first_job, *first_array), job = given["RUNPACK_FIRST_IDS"].split(), given.get("SLURM_JOB_ID", "")
    array = "".join(first_array) or first_job
    if first_job == job:
        return words
    whole = given.get("SLURM_ARRAY_JOB_ID", job)
    real = {array: whole, first_job: job, f"{array}_{os.environ.get('SLURM_ARRAY_TASK_ID')}": job}
    named = re.compile(r"(?i)^(-j|--job\w*=|jobid=|)(\d+(?:_\d+)?)(?=$|\.)")
    return [named.sub(lambda found: found[1] + real.get(found[2], found[2]), word) for word in words]


def _take_ssh_options(words: list[str]) -> str:
    letters = ""
    while words and words[0].startswith("-"):
        switches, rest = re.findall(rf"-([^{_SSH_VALUES}]*)(.*)", words.pop(0))[0]
        letters += switches
        del words[: len(rest) == 1]
    return letters


def _further_on_path(program: str, env: dict[str, str]) -> str | None:
    return shutil.which(
        program, path=":".join(folder for folder in env.get("PATH", "").split(":") if folder != STAND_INS)
    )
