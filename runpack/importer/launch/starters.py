"""The words of programs that only start another: srun, mpirun, `time`, `env` and the like."""

from __future__ import annotations

import itertools
import posixpath
import re
from collections.abc import Sequence

from runpack.agent.batch import srun_options
from runpack.base.regex import Regex
from runpack.importer.launch import containers
from runpack.importer.shell.machine import Shell
from runpack.importer.shell.state import Call, State
from runpack.recipe import sbatch
from runpack.recipe.command import PYTHON

_SRUN = srun_options.DIALECT
# Matched against the words, joined by spaces.
_WRAPPER = Regex(
    r"(?:\S*/)?(?:nohup|command(?! -)|time(?: -[pv])*|stdbuf(?: -\S+)+|nice(?: -n \S+)?|env(?= [\w/.]| -u)(?: -u \S+)*"
    r"|(?P<left_out>timeout(?: -[sk] \S+| -\S+)* \S+|(?:uv|poetry|pipenv|pdm|pixi|conda|mamba|micromamba) run"
    r"(?: -(?:[enp]|-(?:directory|env-file|environment|extra|group|name|prefix|project|python|with)) \S+| -\S+)*))(?= )"
)
_LAUNCHERS, _HOSTS = ("torchrun", "accelerate", "deepspeed"), ("srun", "singularity", "apptainer")
_TUNERS = ("numactl", "taskset", "nsys")
_MPI_COUNTS = {"n": "ntasks", "np": "ntasks"} | dict.fromkeys(["N", "npernode", "ppn"], "ntasks-per-node")
_MPI_VALUES = dict.fromkeys(["mca", "env", "genv"], 2) | dict.fromkeys(
    [*_MPI_COUNTS, *"x H host hostfile machinefile bind-to map-by rank-by output-filename prefix".split()], 1
)


def wrapper_length(shell: Shell, call: Call) -> int:
    """How many words stand before the real command."""
    words = [shell.symbols.filled(word) for word in call.words]
    if wrapper := _WRAPPER.match(" ".join(re.sub(r"\s", "_", word) or "_" for word in words)):
        if wrapper["left_out"]:
            name = shell.symbols.shown(words[0])
            advice = (
                ""
                if name.endswith(("timeout", "conda", "mamba"))
                else " Activate the environment that it uses before `runpack build`."
            )
            shell.note(call.line, "todo", f"`{name}` is left out: the command starts directly, in the image.{advice}")
        return len(wrapper[0].split())
    names = [posixpath.basename(word) for word in words]
    if PYTHON.fullmatch(words[0]) and names[1:2] and names[1] in _LAUNCHERS:
        return 1
    if names[0] in _TUNERS and (at := next((at for at, name in enumerate(names) if name in _LAUNCHERS + _HOSTS), 0)):
        shell.note(call.line, "todo", f"`{names[0]}` is left out: runpack starts {names[at]} itself.")
        return at
    if (symbol := shell.symbols.lone(words[0])) and symbol.kind == "inherited" and _is_whole(words[1:]):
        shell.note(call.line, "todo", f"The command in ${symbol.name} is not known, and is left out.")
        return 1
    return 0


def container_after_wrapper(shell: Shell, call: Call) -> int:
    """Where the runtime stands in `wrapper.sh singularity exec ...`, and 0 in any other command."""
    words = [posixpath.basename(shell.symbols.shown(word)) for word in call.words]
    at = 1 + (words[0] in ("bash", "sh"))
    if words[0] == "srun" or "".join(words[at - 1 : at]).startswith("-"):
        return 0
    if (
        words[at : at + 2] not in (["singularity", "exec"], ["apptainer", "exec"])
        or call.words[at - 1] in shell.trace.files
    ):
        return 0
    shell.note(call.line, "todo", f"{words[at - 1]} now starts inside the container, rather than before it.")
    return at


def activation(shell: Shell, wrapper: Sequence[str]) -> tuple[str, ...]:
    """The command that does what `conda run -n NAME` does before its program."""
    words = re.split("[ =]", shell.symbols.filled(" ".join(wrapper)))
    names = [name for flag, name in itertools.pairwise(words) if flag in ("-n", "--name", "-p", "--prefix")]
    return ("conda", "activate", names[0]) if names and words[0].endswith(("conda", "mamba")) else ()


def state_inside(shell: Shell, wrapper: Sequence[str]) -> State:
    """Without the variables that `env -u` removes."""
    state = shell.state.copy()
    for flag, name in itertools.pairwise(map(shell.symbols.filled, wrapper)):
        if flag == "-u":
            state.exported.pop(name, None)
    return state


def take_srun_options(shell: Shell, words: list[str], line: int) -> sbatch.Options:
    """Removes them from `words`. An unknown that stands among them is taken for more options."""
    options = dict(_SRUN.take(words))
    while words[1:] and shell.may_be_many(words[0]):
        rest = [shell.symbols.filled(word) for word in words[1:] if not shell.may_be_many(word)]
        if not rest or not (_is_whole(rest) or rest[0] == "bash" or _is_an_option_of_srun(rest[0])):
            break
        shown = shell.symbols.shown(words.pop(0))
        shell.note(line, "todo", f"srun's options in {shown} are not known, and are left out.")
        options |= _SRUN.take(words)
    return options


def take_mpirun_options(shell: Shell, words: list[str], line: int) -> sbatch.Options:
    """Removes them from `words`, and returns what srun would be told."""
    options: sbatch.Options = {}
    while words and words[0].startswith("-"):
        flag = words.pop(0).lstrip("-")
        values = [words.pop(0) for _ in words[: _MPI_VALUES.get(flag, 0)]]
        if flag in _MPI_COUNTS and values:
            options[_MPI_COUNTS[flag]] = shell.symbols.pin(values[0], 0)
        elif flag in ("x", "env", "genv"):
            containers.export(shell, "=".join(values), line)
    return options


def _is_an_option_of_srun(word: str) -> bool:
    return word in ("-l", "-u") or (word.startswith("--") and word[2:].partition("=")[0] in srun_options.ALL)


def _is_whole(words: Sequence[str]) -> bool:
    """Whether these words need no program before them, as in `$PROFILER python train.py`."""
    return not words or bool(PYTHON.fullmatch(words[0])) or words[0] in ("torchrun", "accelerate", "srun")
