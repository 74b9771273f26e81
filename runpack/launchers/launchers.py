"""How each launcher starts a step's processes.

A launcher never sees the user's command. It starts the agent's rank program, which runs the command, so
no launcher's own parser can take, expand or drop an argument, and each rank's exit code is known.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from packaging.version import InvalidVersion, Version

from runpack.agent import layout
from runpack.base.errors import RunpackError
from runpack.bundle.image import Image
from runpack.recipe.frozen import Step
from runpack.recipe.late import Late
from runpack.recipe.launch_line import script_position
from runpack.recipe.values import plain
from runpack.runs.record import Shape

_NODE_RANK, _ADDRESS, _PORT = Late("node_rank"), Late("master_addr"), Late("master_port")
_RANK_PROGRAM = ("--no_python", layout.RANK_PROGRAM)
_HOSTFILE = "deepspeed.hosts"


@dataclass(frozen=True)
class Context:
    step: Step
    shape: Shape
    image: Image
    config_folder: str
    accelerate_config: dict[str, Any]  # the user's own, if the step names one


@dataclass(frozen=True)
class Launch:
    argv: tuple[str, ...] = ()  # none if each task runs the command itself
    env: dict[str, str] = field(default_factory=dict)  # defaults, which the recipe can override
    configs: dict[str, str] = field(default_factory=dict)


def launch(context: Context) -> Launch:
    return _LAUNCHERS[context.step.launcher](context)


def rank_command(step: Step, image: Image) -> tuple[str, ...]:
    if not step.passes_local_rank:
        return step.command
    dashed = step.launcher == "torchrun" and _at_least(image, "torch", "2.0.0.dev0")
    cut = script_position(step.command) + 1
    return (
        *step.command[:cut],
        f"--local{'-' if dashed else '_'}rank={Late('local_rank')}",
        *step.command[cut:],
    )


def _direct(_context: Context) -> Launch:
    return Launch()


def _node(_context: Context) -> Launch:
    return Launch(env={"PYTHON_EXEC": layout.RANK_PROGRAM})  # a torchrun in the wrapper starts its ranks by it


def _torchrun(context: Context) -> Launch:
    torch = context.image.torch
    if not torch:
        raise _not_installed("torch", context)
    # Static rendezvous and underscores, because every release understands them and advertises no name.
    program = ["torch.distributed.run"] if torch.has_torchrun else ["torch.distributed.launch", "--use_env"]
    return Launch(
        (
            *(["torchrun"] if "torchrun" in context.image.programs else ["python", "-m", *program]),
            f"--nnodes={context.shape.nodes}",
            f"--nproc_per_node={context.shape.procs_per_node}",
            f"--node_rank={_NODE_RANK}",
            f"--master_addr={_ADDRESS}",
            f"--master_port={_PORT}",
            *(context.step.launcher_options if context.step.launcher == "torchrun" else ()),
            *_RANK_PROGRAM,
        )
    )


def _accelerate(context: Context) -> Launch:
    if "accelerate" not in context.image.packages:
        raise _not_installed("accelerate", context)
    shape, config = context.shape, context.accelerate_config
    typed = {option: option.lstrip("-").replace("-", "_") for option in context.step.launcher_options}
    given = set(typed.values())
    # Ranks that find no GPU, and were not told to use CPUs, would each train alone and exit with 0.
    on_cpus = "cpu" in given or plain(config.get("use_cpu")) is True or not _can_use_gpus(context)
    kind = str(config.get("distributed_type", "NO")).upper()
    has_strategy = kind not in ("NO", "MULTI_CPU", "MULTI_GPU") or config.get("parallelism_config")
    if given & {"use_deepspeed", "use_fsdp", "use_megatron_lm"} or (has_strategy and "multi_gpu" not in given):
        mode = []  # --multi_gpu would replace it
    elif shape.world_size > 1:
        mode = ["--multi_gpu"]  # on CPUs too, since --cpu would start one lone process on each node
    else:
        mode = ["--cpu"] if on_cpus else []  # for one process, accelerate overwrites the variable below
    configs = _config_without_ssh(context)
    return Launch(
        argv=(
            *("accelerate", "launch", *(option for option, name in typed.items() if name not in ("cpu", "multi_gpu"))),
            *(f"--config_file={context.config_folder}/{name}" for name in configs),
            *mode,
            f"--num_machines={shape.nodes}",
            f"--num_processes={shape.world_size}",
            f"--machine_rank={_NODE_RANK}",
            f"--main_process_ip={_ADDRESS}",
            f"--main_process_port={_PORT}",
            "--gpu_ids=all",  # Slurm has chosen them
            "--deepspeed_multinode_launcher=standard",  # the others use ssh, and write tokens to a file
            *_RANK_PROGRAM,
        ),
        env={"ACCELERATE_USE_CPU": "true"} if on_cpus else {},
        configs=configs,
    )


def _can_use_gpus(context: Context) -> bool:
    torch = context.image.torch
    return bool(context.shape.gpus_per_node and torch and (torch.cuda or torch.rocm))


def _config_without_ssh(context: Context) -> dict[str, str]:
    """A copy of a config that asks for pdsh or the like, because in older releases it beats the flag."""
    config = plain(context.accelerate_config)
    section = config.get("deepspeed_config")
    if not isinstance(section, dict) or section.get("deepspeed_multinode_launcher", "standard") == "standard":
        return {}
    section["deepspeed_multinode_launcher"] = "standard"
    return {f"accelerate-{context.step.name}.json": json.dumps(config, indent=2) + "\n"}


def _deepspeed(context: Context) -> Launch:
    if "deepspeed" not in context.image.packages:
        raise _not_installed("deepspeed", context)
    if not _at_least(context.image, "deepspeed", "0.14.5"):  # the first with --no_ssh
        return _torchrun(context)
    shape = context.shape
    return Launch(
        argv=(
            "deepspeed",
            "--no_ssh",
            f"--hostfile={context.config_folder}/{_HOSTFILE}",
            f"--node_rank={_NODE_RANK}",
            f"--master_addr={_ADDRESS}",
            f"--master_port={_PORT}",
            *context.step.launcher_options,
            "--no_local_rank",
            *_RANK_PROGRAM,
        ),
        # Without ssh the file only counts nodes and slots, so its names need not be real.
        configs={_HOSTFILE: "".join(f"node{n} slots={shape.procs_per_node}\n" for n in range(shape.nodes))},
    )


def _at_least(image: Image, package: str, version: str) -> bool:
    try:
        return Version(image.packages.get(package, "")) >= Version(version)
    except InvalidVersion:
        return True


def _not_installed(package: str, context: Context) -> RunpackError:
    return RunpackError(
        f'the launcher "{context.step.launcher}" needs {package}, which the image does not have',
        f"Install {package} and build again, or choose another --launcher.",
    )


_LAUNCHERS: dict[str, Callable[[Context], Launch]] = {
    "single": _direct,
    "srun": _direct,
    "node": _node,
    "torchrun": _torchrun,
    "accelerate": _accelerate,
    "deepspeed": _deepspeed,
}
