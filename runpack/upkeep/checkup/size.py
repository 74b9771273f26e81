"""Chooses the smallest job that tells something, among the nodes that `sinfo` lists."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runpack.base.regex import Regex
from runpack.job.plan.shape import merge
from runpack.recipe import sbatch
from runpack.recipe.resources import Resources
from runpack.recipe.site import Site
from runpack.schedulers import slurm_defaults, slurm_limits
from runpack.schedulers.slurm_client import addressed_to, ask
from runpack.schedulers.slurm_limits import Limit

SINFO = ("sinfo", "--noheader", "--all", "--Node", "--format=%N|%t|%c|%G|%l|%s|%P")
_MINUTES = 10
_OUT_OF_USE = Regex(r"down|drain|drng|fail|inval|futr|unk|.*\*")
_GPUS = Regex(r"(?:^|,)gpu:(?:([^:(,]+):)?(?:no_consume:)?[1-9]\d*(?=$|[,(])")


class _Node(NamedTuple):
    name: str
    state: str
    cpus: str
    gres: str
    time_limit: str
    job_size: str  # such as 1-infinite
    partition: str  # the default's ends in *


@dataclass(frozen=True)
class Size:
    resources: Resources  # the flags', with the gaps filled
    wants_gpus: bool = False  # the user or the site asked for them
    gpus_elsewhere: tuple[str, ...] = ()  # the partitions that have some, if the job's has none
    cluster_nodes: int = 0


def survey(site: Site, flags: Resources) -> Size:
    limits = slurm_defaults.limits_on(merge(site.resources, flags).options(), os.environ)
    return choose(site.resources, flags, ask(*SINFO, *addressed_to(site.clusters(flags))) or "", limits)


def choose(site: Resources, flags: Resources, listing: str, limits: Sequence[Limit] = ()) -> Size:
    """The site's nodes, processes and time are meant for training, and so do not count."""
    every = [_Node(*fields) for row in listing.splitlines() if len(fields := row.split("|", 6)) == 7]
    wish = merge(site, flags)
    named = (wish.partition or os.environ.get("SBATCH_PARTITION") or "").split(",")
    inside = [n for n in every if (n.partition.removesuffix("*") in named if named[0] else n.partition.endswith("*"))]
    usable = [node for node in inside if not _OUT_OF_USE.match(node.state)] or inside
    with_gpus = [node for node in usable if _has_gpus(node, wish.gpu_type)]
    gpus = int(bool(with_gpus)) if wish.gpus_per_node is None else wish.gpus_per_node
    fitting = with_gpus if gpus and with_gpus else usable

    seconds = min([_MINUTES * 60, *(limit.seconds for limit in limits if limit.seconds)])
    totals = [limit for limit in limits if not (limit.is_per_node or limit.is_in_minutes)]
    nodes = 1 if any(1 in (x.nodes, x.cpus) or 0 < x.gpus < 2 * gpus for x in totals) else 2
    if fitting:
        least, _, most = fitting[0].job_size.partition("-")
        nodes = min(nodes, len({node.name for node in fitting}), int(most) if most.isdecimal() else nodes)
        nodes = max(nodes, 1) if not least.isdecimal() else max(nodes, int(least), 1) if most else max(int(least), 1)
        seconds = min(seconds, slurm_limits.seconds(fitting[0].time_limit) or seconds)
    nodes = flags.nodes or nodes
    can_pair = nodes == 1 and all(node.cpus != "1" for node in fitting)  # an all-reduce takes two
    filled = {
        "nodes": nodes,
        "gpus_per_node": gpus,
        "procs_per_node": gpus or 1 + can_pair,
        "time": flags.time or sbatch.slurm_time(f"{max(seconds // 60, 1)}m"),
    }
    others = dict.fromkeys(node.partition.removesuffix("*") for node in every if _has_gpus(node, None))
    return Size(
        flags.model_copy(update=filled),
        bool(wish.gpus_per_node),
        () if with_gpus else tuple(others),
        len({node.name for node in every}),
    )


def gpu_types(gres: str) -> list[str]:
    """Of a node's `Gres`, such as `gpu:a100:4(S:0-1),shard:8`. GPUs with no type give an empty one."""
    return list(dict.fromkeys(kind.replace("no_consume", "") for kind in _GPUS.findall(gres)))


def _has_gpus(node: _Node, kind: str | None) -> bool:
    kinds = gpu_types(node.gres)
    return kind in kinds if kind else bool(kinds)
