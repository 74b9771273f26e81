"""Reads what scontrol prints of partitions and their nodes."""

from __future__ import annotations

import re
from typing import NamedTuple

from runpack.base.regex import Regex
from runpack.schedulers.slurm_billing import Billing
from runpack.schedulers.slurm_client import field
from runpack.schedulers.slurm_limits import seconds

_GPUS = Regex(r"(?:^|,)gpu(?::([^:,]+))?(?::no_consume)?:(\d+)(?=,|$)")


class Node(NamedTuple):
    """What jobs can have of a node, which leaves out the cores and the memory that its system keeps."""

    name: str
    partitions: tuple[str, ...]
    features: frozenset[str]
    cpus: int
    cpus_per_core: int
    memory: int  # in MB, as all memory here
    gpus: dict[str, int]  # by type


class Partition(NamedTuple):
    """Each value is its own or else the cluster's, and 0 where neither has one."""

    name: str
    is_default: bool = False
    qos: str = ""
    gives_whole_nodes: bool = False
    allots_memory: bool = True
    max_cpus: int = 0
    cpus_per_gpu: int = 0  # the defaults for a job
    memory_per_gpu: int = 0
    memory_per_cpu: int = 0
    memory_per_node: int = 0
    max_memory_per_cpu: int = 0
    max_memory_per_node: int = 0
    default_seconds: int = 0
    max_seconds: int = 0
    billing: Billing = Billing()


def nodes_in(listing: str) -> list[Node]:
    """`listing` is from `scontrol --oneliner show nodes`. A future node is only a name, and takes no job."""
    lines = (line for line in listing.splitlines() if line.startswith("NodeName="))
    return [_node(line) for line in lines if not _text("State", line).startswith("FUTURE")]


def partitions_in(listing: str, config: str) -> list[Partition]:
    """`listing` is from `scontrol --oneliner show partitions`, and `config` from `scontrol show config`."""
    cluster = " ".join(f"{key}={value}" for key, value in re.findall(r"(?m)^(\w+) += (\S+)", config))
    return [_partition(line, cluster) for line in listing.splitlines() if line.startswith("PartitionName=")]


def gpus_in(gres: str) -> dict[str, int]:
    """The count of each type in a text such as `gpu:a100:4(S:0-1),shard:16`. Without a type, that is empty."""
    found: dict[str, int] = {}
    for kind, count in _GPUS.findall(re.sub(r"\([^()]*\)", "", gres)):
        found[kind.lower()] = found.get(kind.lower(), 0) + int(count)
    return found


def _node(line: str) -> Node:
    total, cores = _number("CPUTot", line), _number("Sockets", line) * _number("CoresPerSocket", line)
    per_core = max(total // cores, 1) if cores else 1  # not ThreadsPerCore: a site may count cores as its CPUs
    return Node(
        name=_text("NodeName", line),
        partitions=tuple(_text("Partitions", line).split(",")),
        features=frozenset(_text("AvailableFeatures", line).split(",")),
        cpus=_number("CPUEfctv", line) or total - per_core * _number("CoreSpecCount", line),
        cpus_per_core=per_core,
        memory=_number("RealMemory", line) - _number("MemSpecLimit", line),
        gpus=gpus_in(_text("Gres", line)),
    )


def _partition(line: str, cluster: str) -> Partition:
    def either(*names: str) -> list[int]:
        own = [_number(name, line) for name in names]
        return own if any(own) else [_number(name, cluster) for name in names]

    selection = _text("SelectTypeParameters", line).replace("NONE", "") or _text("SelectTypeParameters", cluster)
    per_cpu, per_node = either("DefMemPerCPU", "DefMemPerNode")
    max_per_cpu, max_per_node = either("MaxMemPerCPU", "MaxMemPerNode")
    return Partition(
        name=_text("PartitionName", line),
        is_default=_text("Default", line) == "YES",
        qos=_text("QoS", line).replace("N/A", ""),
        gives_whole_nodes=_text("OverSubscribe", line) == "EXCLUSIVE"
        or _text("Exclusive", line) in ("NODE", "TOPO")  # as Slurm 26.05 prints it
        or _text("SelectType", cluster) == "select/linear",
        allots_memory="MEMORY" in selection.upper(),
        max_cpus=_number("MaxCPUsPerNode", line),
        cpus_per_gpu=either("DefCpuPerGPU")[0],
        memory_per_gpu=either("DefMemPerGPU")[0],
        memory_per_cpu=per_cpu,
        memory_per_node=per_node,
        max_memory_per_cpu=max_per_cpu,
        max_memory_per_node=max_per_node,
        default_seconds=seconds(_text("DefaultTime", line)),
        max_seconds=seconds(_text("MaxTime", line)),
        billing=Billing(_text("TRESBillingWeights", line), _text("PriorityFlags", cluster)),
    )


def _text(name: str, line: str) -> str:
    return field(rf"(?:^| ){name}=(\S*)", line) or ""


def _number(name: str, line: str) -> int:
    return int(field(rf"\b{name}=(\d+)", line) or 0)
