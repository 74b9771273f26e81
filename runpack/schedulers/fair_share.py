"""Works out the CPUs and the memory that go with a job's GPUs: the same part of a node as those are of its GPUs."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from runpack.agent import hostlist
from runpack.recipe import counts
from runpack.recipe.sbatch import Options, seconds_in
from runpack.schedulers.slurm_limits import Limit, megabytes
from runpack.schedulers.slurm_partitions import Node, Partition

_CPU_WISHES = frozenset(("cpus-per-task", "cpus-per-gpu", "mincpus"))
_MEMORY_WISHES = frozenset(("mem", "mem-per-cpu", "mem-per-gpu"))
_NEAR_ENOUGH = 0.75  # a default with this much of the share is one, less what the site holds back


def leaves_open(wishes: Options) -> bool:
    """Whether this is a GPU job that does not name both its CPUs and its memory."""
    has_both = _CPU_WISHES & wishes.keys() and _MEMORY_WISHES & wishes.keys()
    return bool(counts.of_job(wishes).gpus_per_node) and not has_both


@dataclass(frozen=True)
class FairShare:
    """All amounts are for each node. They fit every node that the job could get without them."""

    wishes: Options
    partitions: Sequence[Partition]
    nodes: Sequence[Node]
    limits: Sequence[Limit] = ()
    usual_cpus: int = 0  # what Slurm would give the job as it is, if that is known

    @functools.cached_property
    def places(self) -> list[tuple[Partition, Node]]:
        """The nodes that the job can get."""
        named, excluded = (set(hostlist.expand(self.wishes.get(key) or "")) for key in ("nodelist", "exclude"))
        known = {node.name for node in self.nodes}
        pool = (named & known if len(named & known) >= self._job.nodes else known) - excluded
        fitting = [node for node in self.nodes if node.name in pool and self._fits(node)]
        places = [(part, node) for part in self.partitions for node in fitting if part.name in node.partitions]
        return [place for place in places if self._has_room(*place)] or places

    def cpus_per_task(self) -> int | None:
        """None where the job or the cluster has chosen already, or the share is no more than the job has."""
        if _CPU_WISHES & self.wishes.keys() or all(self._is_whole(p) or p.cpus_per_gpu for p, _ in self.places):
            return None
        tasks = self._job.tasks_per_node
        # More than a core a task is the doing of the site's submit filter, unless Slurm adds CPUs for the memory.
        has_more = self.usual_cpus > tasks * max(node.cpus_per_core for _, node in self.places)
        names_memory = _MEMORY_WISHES & self.wishes.keys()
        if has_more and not any(p.max_memory_per_cpu and (names_memory or p.memory_per_node) for p in self.partitions):
            return None
        each = min(self._cpus(*place) for place in self.places) // tasks
        return each if each > 1 and each * tasks > self.usual_cpus * has_more else None

    def memory(self, cpus_per_task: int | None) -> int | None:
        """In MB, with those CPUs added. None where the job has chosen, or the cluster's default will do."""
        places = [place for place in self.places if place[0].allots_memory]
        if _MEMORY_WISHES & self.wishes.keys() or not places:
            return None
        shares, usuals, is_too_much = [], [], False
        for partition, node in places:
            cpus = self._cpus_held(partition, node, cpus_per_task)
            share = _least(self._memory(partition, node), partition.max_memory_per_cpu * cpus)
            shares.append(share)
            if partition.memory_per_gpu:
                continue
            usual = self._usual_memory(partition, node, cpus)
            # With no default a job takes all of a node's memory, and one by the CPU grows with those that are added.
            is_capped = cpus_per_task if partition.memory_per_cpu else not partition.memory_per_node
            is_too_much |= bool(is_capped and usual > share)
            usuals.append(usual)
        is_needed = is_too_much or any(usual < min(shares) * _NEAR_ENOUGH for usual in usuals)
        return min(shares) if is_needed and min(shares) > 0 else None

    def is_billed_too_much(self, added: Options) -> bool:
        """Whether the job, with those CPUs and that memory, is over a limit on billing on any of its nodes."""
        is_limited = any(limit.billing for limit in self.limits)
        return is_limited and any(self._is_billed_too_much(added, *place) for place in self.places)

    @functools.cached_property
    def _job(self) -> counts.Counts:
        return counts.of_job(self.wishes)

    @property
    def _gpus(self) -> int:
        return self._job.gpus_per_node or 0

    def _fits(self, node: Node) -> bool:
        kind = self._job.gpu_type
        count = node.gpus.get(kind.lower(), 0) if kind else sum(node.gpus.values())
        return count >= self._gpus and _may_match(self.wishes.get("constraint") or "", node.features)

    def _has_room(self, partition: Partition, node: Node) -> bool:
        """For the CPUs and the memory that the job names."""
        memory = megabytes(self.wishes.get("mem") or "") if partition.allots_memory else 0
        return node.cpus >= (self._job.cpus_per_task or 0) * self._job.tasks_per_node and node.memory >= memory

    def _is_whole(self, partition: Partition) -> bool:
        is_exclusive = self.wishes.get("exclusive", "no") in (None, "topo") or "core-spec" in self.wishes
        return is_exclusive or partition.gives_whole_nodes

    def _part(self, amount: int, partition: Partition, node: Node) -> int:
        return amount if self._is_whole(partition) else amount * self._gpus // sum(node.gpus.values())

    @functools.cached_property
    def _limits(self) -> dict[str, list[Limit]]:
        """By partition, and so not worked out again for each of thousands of nodes."""
        return {partition.name: self._limits_in(partition) for partition in self.partitions}

    def _limits_in(self, partition: Partition) -> list[Limit]:
        longest = [partition.max_seconds, max((limit.seconds for limit in self.limits), default=0)]
        usual = partition.default_seconds or min(filter(None, longest), default=0)
        seconds = seconds_in(self.wishes.get("time") or "0") or usual
        return [limit.for_job_of(math.ceil(seconds / 60)) for limit in self.limits]

    def _is_billed_too_much(self, added: Options, partition: Partition, node: Node) -> bool:
        cpus, asked = self._cpus_held(partition, node, counts.number(added.get("cpus-per-task"))), self.wishes | added
        sizes = {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": self._gpus}
        named = [megabytes(asked[key] or "") * count or node.memory for key, count in sizes.items() if key in asked]
        memory = named[0] if named else self._usual_memory(partition, node, cpus)
        types = [self._job.gpu_type] if self._job.gpu_type else node.gpus
        bill = partition.billing.of_node(cpus, memory, self._gpus, types)
        return any(
            0 < x.billing < int(bill * (1 if x.is_per_node else self._job.nodes)) for x in self._limits[partition.name]
        )

    def _usual_memory(self, partition: Partition, node: Node, cpus: int) -> int:
        by_count = partition.memory_per_gpu * self._gpus or partition.memory_per_cpu * cpus
        return by_count or partition.memory_per_node or node.memory

    def _allowed(self, amount: int, limit: Limit) -> int:
        """A limit that covers GPUs too is shared among those, so that the user can still have them all."""
        gpus = self._gpus if limit.is_per_node else self._gpus * self._job.nodes
        return amount and max(amount * self._gpus // max(limit.gpus, gpus), 1)

    def _cpus(self, partition: Partition, node: Node) -> int:
        share = self._part(_least(node.cpus, partition.max_cpus), partition, node)
        allowed = (self._allowed(limit.cpus, limit) for limit in self._limits[partition.name])
        share = _least(max(share, 1), partition.cpus_per_gpu * self._gpus, *allowed)
        cores = share // node.cpus_per_core
        share = cores * min(node.cpus_per_core, _threads_used(self.wishes) or node.cpus_per_core)
        per_cpu = megabytes(self.wishes.get("mem-per-cpu") or "")
        return min(share, self._memory(partition, node) // per_cpu) if per_cpu and partition.allots_memory else share

    def _memory(self, partition: Partition, node: Node) -> int:
        allowed = (self._allowed(limit.memory, limit) for limit in self._limits[partition.name])
        return _least(self._part(node.memory, partition, node), partition.max_memory_per_node, *allowed)

    def _cpus_held(self, partition: Partition, node: Node, cpus_per_task: int | None) -> int:
        if self._is_whole(partition):
            return node.cpus
        tasks = self._job.tasks_per_node
        if each := cpus_per_task or self._job.cpus_per_task:
            return each * tasks
        per_gpu = counts.number(self.wishes.get("cpus-per-gpu")) or partition.cpus_per_gpu
        return max(tasks, per_gpu * self._gpus, counts.number(self.wishes.get("mincpus")) or 0, self.usual_cpus)


def _least(amount: int, *limits: int) -> int:
    """A limit of 0 is none."""
    return min([amount, *filter(None, limits)])


def _threads_used(wishes: Options) -> int | None:
    """Of each core, if the job takes fewer than all."""
    if "nomultithread" in (hint := wishes.get("hint") or "") or "_bound" in hint:
        return 1
    return counts.number(wishes.get("threads-per-core"))


def _may_match(constraint: str, features: frozenset[str]) -> bool:
    """It errs towards yes, since a node too many can only lower the share."""
    names = re.findall(r"[^&|,()\[\]]+", re.sub(r"\*\d+", "", constraint))
    if not names or re.search(r"[!*]", constraint):
        return True
    return not features.isdisjoint(names) if "|" in constraint else features.issuperset(names)
