"""Hugging Face's `accelerate launch`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runpack.agent.layout import RANK_PROGRAM
from runpack.base import hostpath
from runpack.base.errors import RunpackError
from runpack.launchers import total
from runpack.launchers.dialect import LauncherDialect, LaunchLine, option
from runpack.launchers.launcher import MASTER_ADDR, MASTER_PORT, NODE_RANK, LaunchContext, Launcher, LaunchSpec

if TYPE_CHECKING:
    from runpack.recipe.resources import Resources

_COUNTS = {"num_machines": "nodes", "num_processes": "world_size"}  # as flags, and as keys of a config
_USE_CPU = "ACCELERATE_USE_CPU"


class Accelerate(Launcher):
    entry_points = ("accelerate launch", "accelerate-launch", "accelerate.commands.launch")
    process_pattern = "accelerate"
    dialect = LauncherDialect(
        switches="q quiet cpu multi_gpu tpu ipex enable_cpu_affinity dynamo_use_fullgraph "
        "dynamo_use_dynamic dynamo_use_regional_compilation use_deepspeed use_fsdp use_parallelism_config "
        "use_megatron_lm use_xpu same_network downcast_bf16 fp8_use_autocast_during_eval debug",
        topology=_COUNTS,
        plumbing="machine_rank main_process_ip main_process_port rdzv_backend same_network "
        "deepspeed_hostfile deepspeed_multinode_launcher",
        refused="tpu mpirun_hostfile deepspeed_inclusion_filter deepspeed_exclusion_filter",
    )

    def with_host_defaults(self, line: LaunchLine) -> LaunchLine:
        """Name the file that `accelerate config` wrote. It is part of the experiment, and a run's home lacks it."""
        file = hostpath.hugging_face_home() / "accelerate/default_config.yaml"
        if option(line.options, "config_file") or not file.is_file():
            return line
        return replace(line, options=(*line.options, f"--config_file={file}"))

    def topology(self, line: LaunchLine, workdir: Path, resources: Resources) -> dict[str, str]:
        from runpack.recipe import values, yamlfile

        name = option(line.options, "config_file")
        # A config's counts describe the machine it was written on, so the recipe's own number of GPUs beats them.
        if not name or not (file := workdir / name).is_file() or resources.gpus_per_node:
            return line.topology
        config = yamlfile.read(file).data
        keys = [key for key in _COUNTS if isinstance(config, dict) and key in config]
        return {_COUNTS[key]: values.as_text(config[key]) for key in keys} | line.topology

    def json_files(self, context: LaunchContext) -> Iterator[str]:
        section = _config(context).get("deepspeed_config")
        yield from super().json_files(context)
        if isinstance(section, dict) and (file := section.get("deepspeed_config_file")):
            yield str(file)

    def check(self, context: LaunchContext) -> list[str]:
        warnings, config = super().check(context), _config(context)
        if not context.step.total and (processes := str(config.get("num_processes"))).isdecimal() and int(processes):
            warnings += total.warnings("accelerate's config", int(processes), context.shape)
        on_cpus = context.variables({_USE_CPU: "true"} if _is_on_cpus(context, config) else {}).get(_USE_CPU) == "true"
        if on_cpus and context.shape.world_size > 1 and _has_strategy(context, config):
            warnings.append("on CPUs, accelerate ignores DeepSpeed and FSDP settings, and trains with plain DDP.")
        return warnings

    def launch(self, context: LaunchContext) -> LaunchSpec:
        if "accelerate" not in context.image.packages:
            raise context.not_installed("accelerate")
        shape, config = context.shape, _config(context)
        on_cpus = _is_on_cpus(context, config)
        if _has_strategy(context, config):
            mode = []  # --multi_gpu would replace it
        elif shape.world_size > 1:
            mode = ["--multi_gpu"]  # on CPUs too, since --cpu would start one lone process on each node
        else:
            mode = ["--cpu"] if on_cpus else []  # for one process, accelerate overwrites the variable below
        configs = _without_ssh(config, context.step.name)
        return LaunchSpec(
            argv=(
                *("accelerate", "launch"),
                *(typed for typed, name in _options(context).items() if name not in ("cpu", "multi_gpu")),
                *(f"--config_file={context.config_folder}/{name}" for name in configs),
                *mode,
                f"--num_machines={shape.nodes}",
                f"--num_processes={shape.world_size}",
                f"--machine_rank={NODE_RANK}",
                f"--main_process_ip={MASTER_ADDR}",
                f"--main_process_port={MASTER_PORT}",
                "--gpu_ids=all",  # Slurm has chosen them
                "--deepspeed_multinode_launcher=standard",  # the others use ssh, and write tokens to a file
                *("--no_python", RANK_PROGRAM),
            ),
            variables={_USE_CPU: "true"} if on_cpus else {},
            configs=configs,
        )


def _config(context: LaunchContext) -> dict[str, Any]:
    """The user's own config, if the step names one."""
    from runpack.recipe import template, values, yamlfile

    if not (name := option(context.step.launcher_options, "config_file")):
        return {}
    if (text := context.read(name)) is None:
        raise RunpackError(f"accelerate's config file {name} is not in the bundle", "Check its path, and build again.")
    config = yamlfile.parse(template.for_agent(text).encode(), name).data
    return values.plain(config) if isinstance(config, dict) else {}


def _options(context: LaunchContext) -> dict[str, str]:
    """The name of each of the user's flags, by its spelling."""
    return {typed: typed.lstrip("-").replace("-", "_") for typed in context.step.launcher_options}


def _is_on_cpus(context: LaunchContext, config: dict[str, Any]) -> bool:
    """Whether to ask for CPUs. Ranks that find no GPU, and were not told so, would each train alone and exit with 0."""
    torch = context.image.torch
    can_use_gpus = context.shape.gpus_per_node and torch and (torch.cuda or torch.rocm)
    return "cpu" in _options(context).values() or config.get("use_cpu") is True or not can_use_gpus


def _has_strategy(context: LaunchContext, config: dict[str, Any]) -> bool:
    """Whether the flags or the config ask for more than plain DDP."""
    given = set(_options(context).values())
    kind = str(config.get("distributed_type", "NO")).upper()
    in_config = kind not in ("NO", "MULTI_CPU", "MULTI_GPU") or config.get("parallelism_config")
    return bool(given & {"use_deepspeed", "use_fsdp", "use_megatron_lm"} or (in_config and "multi_gpu" not in given))


def _without_ssh(config: dict[str, Any], step: str) -> dict[str, str]:
    """A copy of a config that asks for pdsh or the like, because in older releases it beats the flag."""
    section = config.get("deepspeed_config")
    if not isinstance(section, dict) or section.get("deepspeed_multinode_launcher", "standard") == "standard":
        return {}
    copy = config | {"deepspeed_config": section | {"deepspeed_multinode_launcher": "standard"}}
    return {f"accelerate-{step}.json": json.dumps(copy, indent=2) + "\n"}
