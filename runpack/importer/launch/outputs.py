"""What stands for the output of a command that the importer cannot work out."""

from __future__ import annotations

import posixpath
import re

from runpack.base.regex import Regex
from runpack.importer.launch import chores
from runpack.importer.launch.variables import Variables
from runpack.importer.shell import tree
from runpack.importer.shell.machine import Shell
from runpack.importer.shell.symbols import Symbol
from runpack.recipe.counts import Counts

HOSTNAMES = r"scontrol show hostnames?( +\W*SLURM_(JOB_)?NODELIST)?"
_KNOWN = {
    r"scontrol show hostnames?[^|]*\|\s*(head (-n ?|-)1|sed -n \W?1p)\W*$": "master_addr",
    r"scontrol show hostnames?[^|]*\|\s*wc -[lw]\W*$": "nodes",
    rf"^\W*{HOSTNAMES}\W*$": "hostnames",
    r"nvidia-smi (-L|--list-gpus|--query-gpu\S+ \S+noheader)[^|]*\|\s*wc -l\W*$|torch\.cuda\.device_count"
    r"|echo \W*CUDA_VISIBLE_DEVICES\W*\|\s*(tr [^|]*\|\s*wc -[lw]|awk [^|]*print NF)\W*$": "gpus_per_node",
}
_SHELL_HOOK = Regex(r"(conda|mamba)\d?['\"]? ['\"]?shell\b.*\bhook\b|pyenv (virtualenv-)?init")
_OTHER_HOOK = Regex(r"pixi shell-hook|spack .*--sh\b|direnv (hook|export)|modulecmd |ssh-agent")


def stand_in(shell: Shell, substitution: tree.Substitution, variables: Variables, job: Counts, in_task: bool) -> str:
    source, line, symbols = substitution.source, substitution.line, shell.symbols
    program = posixpath.basename("".join(re.findall(r"[\w./-]+", source)[:1]))[:20]
    meaning = next((name for pattern, name in _KNOWN.items() if re.search(pattern, source)), None)
    inputs = _inputs(shell, source, line)
    looks_up_first = symbols.shown(inputs) == "$master_addr" and re.search(r"\b(hostname|getent|nslookup)\b", source)
    if meaning == "master_addr" or looks_up_first or (program == "hostname" and not in_task):
        return variables.first_node(line)
    if meaning == "hostnames":
        return variables.hostnames(job.nodes, line)
    if meaning and (number := getattr(job, meaning)):
        return variables.count(meaning, number)
    if _SHELL_HOOK.search(source):
        shell.note(line, "dropped", "the environment manager's shell set-up")
        return ""
    if _OTHER_HOOK.search(source):
        shell.note(line, "todo", f"What {program} sets up is left out. Do the same before `runpack build`.")
        return ""
    if program == "sbatch" and not shell.trace.has_started:
        raise chores.refuse_driving(program, line)
    if program == "mktemp" and "-d" in source:
        return symbols.mark(Symbol("builtin", "tmp", line=line, why="$(mktemp -d) became the node's tmp."))
    if program == "date" and "+" in source:
        return symbols.mark(Symbol("builtin", "run_id", line=line, why="$(date ...) became the run's id."))
    if re.match(r"python|torchrun|srun|sbatch", program) and not re.search(r"hostname|socket|version|\.cuda", source):
        shell.note(line, "todo", f"$({program} ...) is left out. Add it as a step if it does any work.")
    return symbols.unknown(line, f"the output of $({program} ...)", source=inputs)


def _inputs(shell: Shell, source: str, line: int) -> str:
    """The values of the variables that `source` reads."""
    in_sums = " ".join(re.findall(r"\$\(\(([^()]*)", source))
    names = [*re.findall(r"\$\{?(\w+)", source), *re.findall(r"[A-Za-z_]\w*", in_sums)]
    with shell.having(read=set(), is_printing=True):
        return " ".join(value for name in names for value in shell.array(name, line).values())
