"""Makes a step of a launch: without the plumbing that runpack supplies, and with its generated files as configs."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, replace

from runpack.base.regex import Regex
from runpack.credentials.names import looks_secret
from runpack.importer.launch.containers import RUNTIME_VARIABLE
from runpack.importer.launch.found import Launch, mention_of
from runpack.importer.recipe.shape import RANK_A_TASK, Shape, launcher_of
from runpack.importer.remarks import Notes, Topic
from runpack.importer.shell.state import Turn
from runpack.importer.shell.symbols import MARK, Symbol, Symbols
from runpack.launchers.dialect import LaunchLine
from runpack.recipe.command import script_of, script_position

_ALWAYS_SET = ("MASTER_ADDR", "MASTER_PORT", "NNODES", "NODE_RANK", "GPUS_PER_NODE", "PROCS_PER_NODE")
_SIZES, _RANKS = ("WORLD_SIZE", "LOCAL_WORLD_SIZE"), ("RANK", "LOCAL_RANK")
_SET_BY_LAUNCHER = {"single": (), "node": _SIZES}  # every other sets the ranks too
_INSTEAD_OF_NODES = "Where it is read, use NODE_RANK, NNODES, MASTER_ADDR, SLURM_JOB_NODELIST or ${{ hostnames }}."
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_CHOOSES_GPUS = Regex(r"(CUDA|ROCR|HIP)_VISIBLE_DEVICES")
_SET_BY_SLURM = Regex(rf"(SLURM|SRUN|SBATCH|SALLOC)_|{_CHOOSES_GPUS.pattern}$")
_HOLDS_A_COMMAND = Regex(r"(?i)(.*_)?(cmd|command|launcher|launch|program|script|args|arguments|options)")
_NEEDLESS_OPTION = Regex(r"--role=.*|--rdzv[_-]conf=is_host=[^,]*")  # a label in the log, and plumbing
_SURELY_WORK = Regex(r"(.*/)?(python[\d.]*|bash|sh)|.*\.sh")
_ANOTHER_LAUNCHER = Regex(r"(.*/)?(torchrun|srun|singularity|apptainer|docker|podman|enroot)|torch\.distributed\..*")


@dataclass(frozen=True)
class Step:
    line: int
    site: tuple[int, ...]
    turns: tuple[Turn, ...]
    name: str
    launcher: str
    words: tuple[str, ...]
    env: dict[str, str]
    secrets: tuple[str, ...]
    switches: tuple[tuple[str, bool], ...]
    is_staging: bool
    when: str | None = None


def make(launch: Launch, shape: Shape, symbols: Symbols, notes: Notes) -> Step:
    launcher, command = launcher_of(launch, symbols), launch.parsed.command
    if any(_ANOTHER_LAUNCHER.fullmatch(word) for word in command):
        notes.say(launch.line, "required", "A launcher or a container is started by another program; rewrite command.")
    program = symbols.shown(command[0])
    if not (launch.parsed.launcher or launch.is_staging or _SURELY_WORK.fullmatch(program)):
        notes.say(launch.line, "todo", f"`{program}` now runs inside the image. Remove it if it is a tool of the host.")
    if (wrapper := symbols.shown(script_of(command) or "")).endswith((".sh", ".bash", ".slurm", ".sbatch")):
        advice = "It now runs inside the image, where srun and module are missing; check that it needs none."
        notes.say(launch.line, "todo", f"{wrapper} was not read. {advice}")
    if launch.parsed.launcher:
        notes.say(launch.line, "dropped", f"the counts and the rendezvous of {launcher}: runpack fills them in")
    if launcher == "accelerate" and launch.flag("config_file") and "world_size" not in launch.parsed.topology:
        notes.say(launch.line, "todo", "`resources` now sets the number of processes, not accelerate's config file.")
    words = [*_launcher_words(launch.parsed), *_following_the_shape(launch, shape, symbols, notes)]
    before = ["-C", launch.enters] if launch.enters else []
    if _chooses_gpus(launch, shape, symbols):
        before.append(f"{_VISIBLE}={launch.env[_VISIBLE]}")
        launch = replace(launch, env={name: value for name, value in launch.env.items() if name != _VISIBLE})
    words = ["env", *before, *words] if before else words
    env, secrets = _variables(launch, launcher, shape, symbols, notes)
    stem = posixpath.splitext(posixpath.basename(symbols.filled(command[script_position(command)])))[0]
    return Step(
        line=launch.line,
        site=launch.site,
        turns=launch.turns,
        name=stem if re.fullmatch(r"\w[\w.-]{0,60}", stem, re.ASCII) else "step",
        launcher=launcher,
        words=tuple(_with_configs(word, launch, symbols) for word in words),
        env={name: _with_configs(value, launch, symbols) for name, value in env.items()},
        secrets=secrets,
        switches=launch.switches,
        is_staging=launch.is_staging,
    )


def _chooses_gpus(launch: Launch, shape: Shape, symbols: Symbols) -> bool:
    """Whether the program gets other GPUs than the job's."""
    if _VISIBLE not in launch.env or launch.parsed.launcher or not shape.gpus_per_node:
        return False
    visible = symbols.filled(launch.env[_VISIBLE])
    if any(symbols[mark].kind != "builtin" for mark in symbols.leaves(visible)):
        return False
    return _count_of_gpus(visible) != shape.gpus_per_node or visible.split(",") != sorted(visible.split(","))


def _launcher_words(parsed: LaunchLine) -> list[str]:
    options = [option for option in parsed.options if not _NEEDLESS_OPTION.fullmatch(option)]
    match parsed.launcher:
        case None:
            return []
        case "torchrun" if parsed.passes_local_rank:
            return ["python", "-m", "torch.distributed.launch", *options]
        case "accelerate":
            return ["accelerate", "launch", *options]
        case "deepspeed" if not parsed.passes_local_rank:
            return ["deepspeed", "--no_local_rank", *options]
    return [parsed.launcher, *options]


def _following_the_shape(launch: Launch, shape: Shape, symbols: Symbols, notes: Notes) -> list[str]:
    words = list(launch.parsed.command)
    for at in range(1, len(words)):
        name, equals, value = words[at].rpartition("=")
        option = name if equals else words[at - 1] if words[at - 1].startswith("--") else ""
        symbol = symbols.lone(value)
        is_single = equals or at + 1 == len(words) or not symbols.filled(words[at + 1]).isdecimal()
        is_fixed = not symbol or symbol.kind == "setting"
        if is_single and is_fixed and (meaning := shape.meaning(option, symbols.known(value))):
            words[at] = name + equals + symbols.mark(Symbol("count", meaning, symbols.known(value)))
            notes.say(launch.line, "taken", f"{option} {symbols.known(value)}, as {meaning}")
    if not launch.parsed.launcher:
        return words
    if words[:2] == ["python", "-m"]:
        return ["--module", *words[2:]]
    return words[1:] if words[0] == "python" and not "".join(words[1:2]).startswith("-") else ["--no_python", *words]


def _variables(
    launch: Launch, launcher: str, shape: Shape, symbols: Symbols, notes: Notes
) -> tuple[dict[str, str], tuple[str, ...]]:
    env, secrets = {}, []
    for name, value in launch.env.items():
        line, symbol = launch.env_lines[name], symbols.lone(value)
        is_supplied = name in (*_ALWAYS_SET, *_SET_BY_LAUNCHER.get(launcher, _SIZES + _RANKS))
        if _CHOOSES_GPUS.fullmatch(name) and _count_of_gpus(symbols.filled(value)) != shape.gpus_per_node:
            notes.say(line, "todo", f"{name} is left out: the program sees all the GPUs that `resources` asks for.")
        elif name == "SLURM_JOB_NAME" and symbols.known(value) in ("bash", "interactive"):
            notes.say(line, "todo", f"{name} is left out. Lightning will notice Slurm, unless the program sets it.")
        elif is_supplied and symbol and symbol.kind == "builtin" and symbol.why:
            notes.say(line, "todo", symbol.why)
        elif launcher in RANK_A_TASK and name in _RANKS and symbol and symbol.kind == "setting":
            notes.say(line, "todo", f"{name} was {symbol.known} in every task, but now differs between them.")
        elif is_supplied or _SET_BY_SLURM.match(name):
            meaning = name.lower() if name in ("WORLD_SIZE", "GPUS_PER_NODE") else "nodes" * (name == "NNODES")
            was_seen = not launch.parsed.launcher or (meaning == "gpus_per_node" and shape.gpus_per_node)
            if meaning and was_seen and symbols.known(value) not in (None, str(shape.value(meaning))):
                notes.say(line, "todo", f"{name} was {symbols.known(value)}, but will follow `resources`.")
            else:
                notes.say(line, "dropped", f"{name}, which runpack or Slurm sets")
        elif name == "PATH" and symbols.shown(value) in ("$PATH", "$CONDA_PREFIX/bin:$PATH"):
            notes.say(line, "dropped", "PATH, which gains nothing")
        elif RUNTIME_VARIABLE.match(name):
            if not launch.placement.container:
                notes.say(line, "todo", f"{name} is for a container that the script does not start itself.")
        elif symbol and (symbol.kind == "secret" or (symbol.kind in ("inherited", "unknown") and looks_secret(name))):
            secrets.append(name)
            notes.say(line, "taken", f"{name}, as a secret: export it before `runpack run`")
        elif name in launch.read and _HOLDS_A_COMMAND.fullmatch(name) and len(value.split()) > 1:
            notes.say(line, "dropped", f"{name}, which only carried the command")
        elif _is_about_nodes(value, symbols):
            # A shell script, unlike a Python program, hardly gets such a variable by accident.
            topic: Topic = "required" if (script_of(launch.parsed.command) or "").endswith("sh") else "todo"
            notes.say(line, topic, f"{name} is left out, as it comes from the list of nodes. {_INSTEAD_OF_NODES}")
        else:
            if name in ("PATH", "LD_LIBRARY_PATH") and f"${name}:/" in symbols.shown(value):
                notes.say(line, "todo", f"What was added to the end of {name} now comes first, and may hide the rest.")
            if not value and looks_secret(name):
                notes.say(line, "todo", f"{name} is empty here. To pass on your own, move it from env to `secrets`.")
            env[name] = _without_own_old_value(name, value, symbols)
    return env, tuple(secrets)


def _is_about_nodes(value: str, symbols: Symbols) -> bool:
    leaves = (symbols[mark] for mark in symbols.leaves(value))
    return any(leaf.kind == "node" or re.search(r"\$\(scontrol|_NODELIST", leaf.why) for leaf in leaves)


def _count_of_gpus(visible: str) -> int:
    return 0 if visible in ("", "-1") else visible.count(",") + 1


def _without_own_old_value(name: str, value: str, symbols: Symbols) -> str:
    """In `PATH=bin:$PATH` the old value is the submitting shell's, which no run sees."""
    own = [mark for mark in MARK.findall(value) if (symbols[mark].kind, symbols[mark].name) == ("inherited", name)]
    if not own or value in own:
        return value
    return re.sub(rf"[: ][{''.join(own)}]|[{''.join(own)}][: ]?", "", value)


def _with_configs(text: str, launch: Launch, symbols: Symbols, inside: tuple[str, ...] = ()) -> str:
    for path, file in launch.files.items():
        is_log = not file.is_heredoc and (not file.text or path.endswith((".log", ".out", ".err")))
        for spelling in dict.fromkeys([path, symbols.filled(path)]):
            if path and not is_log and path not in inside and mention_of(spelling).search(text):
                content = _with_configs(file.text, launch, symbols, (*inside, path))
                config = Symbol("config", _file_name(path, content, symbols), line=file.line, operands=(content,))
                text = mention_of(spelling).sub(symbols.mark(config), text)
    return text


def _file_name(path: str, content: str, symbols: Symbols) -> str:
    whole = symbols.lone(path.rpartition("/")[2])
    name = posixpath.basename(symbols.filled(path) if whole else path)
    name = re.sub(r"[._-]*[^\w.-]+", "", name, flags=re.ASCII).lstrip("_-")[-80:]
    if not name or name.startswith("."):
        name = "config" + (name or ".json" * content.lstrip().startswith("{"))
    return name
