"""What a run asks of Slurm. A recipe, a site and the flags of `run` each give one of these."""

from __future__ import annotations

import re
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from runpack.base.regex import Regex
from runpack.recipe import sbatch
from runpack.recipe.sbatch import Options
from runpack.recipe.section import Section
from runpack.recipe.values import NULLS, BareWord, Text

_T = TypeVar("_T")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a whole number")
    return value


OneOrMore = Annotated[tuple[_T, ...], BeforeValidator(_listed)]
Count = Annotated[int, BeforeValidator(_number), Field(ge=1, le=1_000_000)]
Natural = Annotated[int, BeforeValidator(_number), Field(ge=0, le=1_000_000)]
Line = Annotated[Text, AfterValidator(sbatch.one_line)]

_GPU_GRES = Regex(r"(?:gres[:/])?gpu(?::(?P<type>[^:]+))??(?::(?P<count>\d+))?")  # a type may be 3090


class Resources(Section):
    nodes: Count | None = None
    gpus_per_node: Natural | None = None
    procs_per_node: Count | None = None
    cpus_per_node: Count | None = None
    gpu_type: Line | None = None
    mem: Line | None = None
    time: Line | None = None
    account: Line | None = None
    partition: Line | None = None
    qos: Line | None = None
    constraint: Line | None = None
    sbatch: OneOrMore[Text] = ()

    @field_validator("mem")
    @classmethod
    def _slurm_size(cls, mem: str | None) -> str | None:
        if mem is None:
            return None
        if size := re.fullmatch(r"(\d+) ?(?:([KMGT])(?:I?B)?)?", mem.upper()):
            return size[1] + (size[2] or "")
        raise ValueError(f'"{mem}" is not an amount of memory; write a whole number, like 200G or 1500M')

    @field_validator("time")
    @classmethod
    def _slurm_time(cls, time: str | None) -> str | None:
        return time and sbatch.slurm_time(time)

    @field_validator("sbatch")
    @classmethod
    def _readable(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        sbatch.parse_options(entries)
        return entries

    @model_validator(mode="before")
    @classmethod
    def _lift_sbatch_options(cls, data: Any) -> Any:
        """`--nodes=2` among the sbatch options is the same wish as `nodes: 2`, and must shape the run too."""
        entries = _listed(data.get("sbatch")) if isinstance(data, dict) else None
        if not isinstance(entries, list | tuple) or not all(isinstance(entry, str) for entry in entries):
            return data
        try:
            options = sbatch.parse_options(entries)
        except ValueError:
            return data  # the field's own check reports it, with the line
        lifted = _take_keys(options)
        for key, value in lifted.items():
            if data.get(key) is not None and str(data[key]) != value:
                raise ValueError(f"{key} is {data[key]}, but the sbatch options say {value}; keep one")
        rest = [f"--{name}" if value is None else f"--{name}={value}" for name, value in options.items()]
        return data | lifted | {"sbatch": rest}

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        """None of these is a path, so `~` is YAML's null. As the last of these checks, it runs first."""
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if not (isinstance(value, BareWord) and value in NULLS)}

    def options(self) -> Options:
        """Those sbatch options that do not depend on the run's shape."""
        named = {key: value for key in PLAIN_KEYS if (value := getattr(self, key))}
        return named | sbatch.parse_options(self.sbatch)

    def wishes(self) -> Options:
        """The same with `cpus-per-node`, which sbatch lacks, but which replaces its other ways to ask for CPUs."""
        return self.options() | ({"cpus-per-node": str(self.cpus_per_node)} if self.cpus_per_node else {})


PLAIN_KEYS = ("account", "partition", "qos", "constraint", "time", "mem")  # each is the sbatch option of its name


def _take_keys(options: Options) -> dict[str, str]:
    keys = {key: options.pop(key) or "" for key in ("nodes", *PLAIN_KEYS) if key in options}
    resources = (options.pop("gres", None) or "").split(",")
    if "gpus-per-node" in options:
        resources.append(f"gpu:{options.pop('gpus-per-node')}")
    gpus = list(filter(None, map(_GPU_GRES.fullmatch, resources)))
    if len({gpu["type"] for gpu in gpus} - {None}) > 1:
        raise ValueError(f"the sbatch options ask for {' and '.join(gpu[0] for gpu in gpus)}; keep one type of GPU")
    for gpu in gpus:
        keys["gpus_per_node"] = gpu["count"] or "1"
        if gpu["type"]:
            keys["gpu_type"] = gpu["type"]
    if others := [resource for resource in resources if resource and not _GPU_GRES.fullmatch(resource)]:
        options["gres"] = ",".join(others)
    return keys
