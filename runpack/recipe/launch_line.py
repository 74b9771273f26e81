"""Takes apart a command that begins with a launcher, such as `torchrun --nnodes 2 train.py`."""

from __future__ import annotations

import itertools
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

PYTHON = re.compile(r"(.*/)?python[\d.]*")


@dataclass(frozen=True)
class LaunchLine:
    launcher: str | None  # None if the command begins with no launcher
    command: tuple[str, ...]  # what each process runs
    options: tuple[str, ...] = ()  # the launcher's other flags
    topology: dict[str, str] = field(default_factory=dict)  # nodes, procs_per_node or world_size, as typed
    passes_local_rank: bool = False


@dataclass(frozen=True)
class _Dialect:
    switches: str  # flags that take no value
    topology: dict[str, str]
    plumbing: str  # flags whose values runpack chooses
    refused: str = ""


_DIALECTS = {
    "torchrun": _Dialect(
        switches="standalone run_path use_env virtual_local_rank",
        topology={
            "nnodes": "nodes",
            "nnode": "nodes",
            "nproc_per_node": "procs_per_node",
            "nproc": "procs_per_node",
        },
        plumbing="node_rank master_addr master_port rdzv_backend rdzv_endpoint rdzv_id local_addr "
        "standalone run_path use_env",
    ),
    "accelerate": _Dialect(
        switches="q quiet cpu multi_gpu tpu ipex enable_cpu_affinity dynamo_use_fullgraph "
        "dynamo_use_dynamic dynamo_use_regional_compilation use_deepspeed use_fsdp use_parallelism_config "
        "use_megatron_lm use_xpu same_network downcast_bf16 fp8_use_autocast_during_eval debug",
        topology={"num_machines": "nodes", "num_processes": "world_size"},
        plumbing="machine_rank main_process_ip main_process_port rdzv_backend same_network "
        "deepspeed_hostfile deepspeed_multinode_launcher",
        refused="tpu mpirun_hostfile deepspeed_inclusion_filter deepspeed_exclusion_filter",
    ),
    "deepspeed": _Dialect(
        switches="q quiet no_local_rank no_ssh no_ssh_check force_multi save_pid bind_cores_to_rank elastic_training",
        topology={"num_nodes": "nodes", "num_gpus": "procs_per_node", "num_accelerators": "procs_per_node"},
        plumbing="H hostfile node_rank master_addr master_port launcher launcher_args ssh_port no_ssh "
        "no_ssh_check force_multi no_local_rank",
        refused="e exclude autotuning",
    ),
}
_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "accelerate.commands.launch": "accelerate",
    "deepspeed.launcher.runner": "deepspeed",
}


def parse(words: Sequence[str]) -> LaunchLine:
    """Raises ValueError."""
    program = posixpath.basename(words[0])
    if program in ("srun", "sbatch", "mpirun", "mpiexec", "singularity", "apptainer"):
        raise ValueError(f"runpack starts the tasks and the container itself: leave out {program}, and set launcher")
    entry, rest = _entry_point(words)
    launcher = _MODULES.get(entry, entry)
    if launcher not in _DIALECTS:
        return LaunchLine(None, _with_python(words))
    dialect = _DIALECTS[launcher]
    flags, rest = _take_flags(rest, {"m", "module", "no_python", *dialect.switches.split()})
    if not rest:
        raise ValueError(f"{launcher} is given no program to run")

    options, topology = [], {}
    for name, (typed, value) in flags.items():
        if name in dialect.refused.split():
            raise ValueError(f"{launcher}'s {typed} cannot work here: Slurm chooses the nodes and GPUs")
        if name in dialect.topology:
            topology[dialect.topology[name]] = value or ""
        elif launcher == "deepspeed" and name in ("i", "include"):
            topology |= _included_slots(value or "")
        elif name not in ("m", "module", "no_python", *dialect.plumbing.split()):
            options += [typed] if value is None else [f"{typed}={value}"] if typed[1:2] == "-" else [typed, value]
    prefix = () if "no_python" in flags else ("python", "-m") if flags.keys() & {"m", "module"} else ("python",)
    passes_local_rank = (entry == "torch.distributed.launch" and "use_env" not in flags) or (
        launcher == "deepspeed" and "no_local_rank" not in flags
    )
    return LaunchLine(launcher, (*prefix, *rest), tuple(options), topology, passes_local_rank)


def option(options: Sequence[str], name: str) -> str | None:
    """The value of one of a launcher's flags, spelt with dashes or underscores."""
    pairs = (word.partition("=") for word in options)
    return next((value for flag, _, value in pairs if flag.replace("-", "_") == f"__{name}"), None)


def script_position(command: Sequence[str]) -> int:
    """The index of the script or module in `python -u train.py ...`, and 0 for any other program."""
    if not PYTHON.fullmatch(command[0]):
        return 0
    position = 1
    while position < len(command) and command[position].startswith("-"):
        position += 2 if command[position] in ("-W", "-X") else 1
    return min(position, len(command) - 1)


def script_of(command: Sequence[str]) -> str | None:
    """The file that a command runs, if it names one: `python train.py`, `bash run.sh` or `./run.sh`."""
    if command[0] == "env":
        folder, rest = (command[2], command[3:]) if command[3:] and command[1] == "-C" else ("", command[1:])
        inner = list(itertools.dropwhile(lambda word: "=" in word, rest))
        return posixpath.join(folder, script) if inner and (script := script_of(inner)) else None
    if position := script_position(command):
        return (
            None
            if re.fullmatch(r"-\w*[cm]", command[position - 1]) or command[position][:1] == "-"
            else command[position]
        )
    is_shell = posixpath.basename(command[0]) in ("bash", "sh") and len(command) > 1
    script = command[1 if is_shell else 0]
    return script if script.endswith((".sh", ".bash")) and (is_shell or "/" in script) else None


def _entry_point(words: Sequence[str]) -> tuple[str, list[str]]:
    position = script_position(words)
    if position:
        return (words[position] if words[position - 1].endswith("m") else "python"), list(words[position + 1 :])
    program = posixpath.basename(words[0])
    if program == "accelerate":
        return (program, list(words[2:])) if list(words[1:2]) == ["launch"] else ("", [])
    return program.removesuffix("-launch"), list(words[1:])


def _with_python(words: Sequence[str]) -> tuple[str, ...]:
    return ("python", *words) if words[0].endswith(".py") or words[0] == "-m" else tuple(words)


def _take_flags(words: list[str], switches: set[str]) -> tuple[dict[str, tuple[str, str | None]], list[str]]:
    flags: dict[str, tuple[str, str | None]] = {}
    while words and words[0].startswith("-"):
        typed, equals, value = words.pop(0).partition("=")
        if typed == "--":
            break
        name = typed.lstrip("-").replace("-", "_")
        if not equals and name not in switches and words and not re.fullmatch(r"-\D.*|.*\.py", words[0]):
            equals, value = "=", words.pop(0)
        flags[name] = (typed, value if equals else None)
    return flags, words


def _included_slots(selection: str) -> dict[str, str]:
    """`--include localhost:0,1` is how people ask deepspeed for two processes."""
    counts = [len(host.split(":")[1].split(",")) if ":" in host else 0 for host in selection.split("@")]
    if len(set(counts)) > 1:
        raise ValueError("deepspeed's --include gives the nodes different numbers of GPUs, which Slurm cannot")
    return {"nodes": str(len(counts))} | ({"procs_per_node": str(counts[0])} if counts[0] else {})
