"""The commands around a launch, and what becomes of each."""

from __future__ import annotations

import posixpath
import shlex

from runpack.base.regex import Regex
from runpack.importer.launch import environments, probes
from runpack.importer.remarks import Refusal
from runpack.importer.shell.builtins import whole_path
from runpack.importer.shell.machine import Shell
from runpack.importer.shell.state import Call, Doubt, Status
from runpack.importer.shell.symbols import Symbol
from runpack.recipe import counts
from runpack.recipe.command import PYTHON
from runpack.recipe.sbatch import Options

_LOOKING = frozenset(
    "alias amd-smi awk bc cat chmod clear column cut date dcgmi df dmesg du env free getent gpustat hash head hostname "
    "ibstat ibv_devinfo id ifconfig ip jobs kill killall ldconfig ldd lfs logger ls lsb_release lscpu lsof lspci mail "
    "md5sum nproc nvcc nvidia-smi pkill printenv printf ps quota rocm-smi rocminfo sacct sed seff sha256sum sinfo "
    "sleep sort squeue ss sstat sync tail tee top tput tr tree ulimit umask uname uniq uptime watch wc "
    "whoami yes".split()
)
_NEVER_FAILING = frozenset("date df env free hostname id lscpu sleep sync uname uptime whoami".split())
_ASKING = frozenset("cmp command diff find grep nc pgrep ping stat type which".split())
_PREPARING = frozenset("cp envsubst gunzip jq make mv patch rsync sbcast scp tar unzip yq".split())
_ON_THE_SIDE = frozenset("aws curl git gsutil ln rm rmdir tensorboard touch truncate unlink wget xargs".split())
_ENVIRONMENT = frozenset(
    "activate conda deactivate mamba micromamba pip pip3 pipenv poetry pyenv spack uv venv virtualenv workon".split()
)
_IN_PLACE = Regex(r"-[Enr]*i|--in-place")
_LOGINS = {"wandb": "WANDB_API_KEY", "huggingface-cli": "HF_TOKEN", "hf": "HF_TOKEN"}
_PER_NODE = "Import the command of one node: runpack starts it on each. `launcher: node` fits any wrapper script."
_DRIVERS = {
    **dict.fromkeys(["ssh", "pdsh", "clush"], _PER_NODE),
    "ray": "Start Ray in a wrapper script that looks at NODE_RANK and MASTER_ADDR, and use `launcher: node`.",
    **dict.fromkeys(
        ["sbatch", "salloc"],
        "Import the script that it submits. A loop over settings is then the recipe's `sweep`, "
        "and a chain of jobs is `runpack run --after`.",
    ),
}


def refuse_driving(program: str, line: int) -> Refusal:
    return Refusal(line, f"the script drives the cluster itself, with {program}", _DRIVERS.get(program, _PER_NODE))


def handle(shell: Shell, call: Call, header: Options, in_container: bool) -> Status | None:
    """None if the command is no chore, but part of the work."""
    words, line = [shell.symbols.filled(word) for word in call.words], call.line
    if words[1:3] in (["-m", "pip"], ["-m", "venv"]):  # whatever the script calls its Python
        words = words[2:]
    program, is_before = posixpath.basename(words[0]), not shell.trace.has_started
    prepares = program in _PREPARING or (program == "sed" and any(map(_IN_PLACE.match, words)))
    if program == "sbatch" and (header or not is_before or shell.state.name in words):
        shell.note(line, "todo", "sbatch submits another job. Use `requeue`, `runpack resume` or `run --after`.")
    elif program in _DRIVERS:
        raise refuse_driving(program, line)
    elif program in ("module", "ml") or words[:2] == ["spack", "load"]:
        _module(shell, words, line)
    elif program in ("source", ".") and len(words) > 1 and not environments.ACTIVATION.fullmatch(words[1]):
        name = shell.symbols.shown(words[1])
        shell.note(line, "todo", f"{name} is sourced, and was not read. Put what it exports in env, or in the site.")
    elif program in _ENVIRONMENT or program in ("source", "."):
        environments.handle(shell, words, line, in_container)
    elif program in _LOGINS and "login" in words:
        shell.state.variables[_LOGINS[program]] = shell.symbols.mark(Symbol("secret", _LOGINS[program], line=line))
        shell.state.exported[_LOGINS[program]] = line
    elif program == "wandb" and words[1:] in (["offline"], ["online"], ["disabled"]):
        shell.state.variables["WANDB_MODE"], shell.state.exported["WANDB_MODE"] = words[1], line
    elif program == "mkdir":
        shell.trace.folders |= {word: (line, whole_path(shell, word)) for word in call.words[1:] if word[:1] != "-"}
    elif program in ("trap", "scontrol", "scancel"):
        if "show" not in words:
            shell.note(line, "todo", f"`{program}` is left out. To go on after the time limit, use `requeue`.")
    elif program in ("ulimit", "umask") and any(not word.startswith("-") for word in words[1:]):
        shell.note(line, "todo", f"`{program}` is left out. If the program needs it, add it to the site's `setup`.")
    elif not is_before and program in _PREPARING and any("$tmp" in shell.symbols.shown(word) for word in words):
        shell.note(line, "required", f"`{program}` is left out, and the node's tmp ends with the job. Make it a step.")
    elif is_before and prepares:
        shell.note(line, "required", f"`{program}` is left out. If the program needs its result, make it a step.")
    elif program in _ON_THE_SIDE or prepares or (program == "find" and {"-delete", "-exec"} & set(words)):
        shell.note(line, "todo", f"`{program}` is left out. Add it as a step if it matters.")
    elif program in _LOOKING or program in _ASKING or words[1:] in (["--version"], ["-V"]) or _is_probe(words, call):
        shell.note(line, "dropped", program)
        is_sure = program in _NEVER_FAILING or (program == "nvidia-smi" and counts.of_job(header).gpus_per_node)
        return Doubt(line) if program in _ASKING or (shell.is_testing and not is_sure) else 0
    else:
        return None
    return 0


def _is_probe(words: list[str], call: Call) -> bool:
    if not PYTHON.fullmatch(words[0]):
        return False
    if words[1:2] == ["-c"]:
        return probes.only_prints("".join(words[2:3]))
    return words[1:] in ([], ["-"]) and probes.only_prints(call.stdin or "")


def _module(shell: Shell, words: list[str], line: int) -> None:
    if shell.symbols.known("".join(words)) is None:
        shell.note(line, "todo", "This module is not known here; add its line to the site's `setup`.")
    elif words[1:2] not in (["list"], ["avail"]):
        shell.trace.setup[shlex.join(words)] = None
        shell.note(line, "taken", "modules, into the site file")
