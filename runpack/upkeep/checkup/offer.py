"""The site file that follows from what the job found."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runpack.job import visibility
from runpack.recipe import site as sites
from runpack.recipe.resources import Resources
from runpack.recipe.site_edit import Addition
from runpack.runs.home import Home
from runpack.schedulers import table as schedulers
from runpack.upkeep.checkup import findings
from runpack.upkeep.checkup.facts import JOB, Facts
from runpack.upkeep.checkup.places import Place
from runpack.upkeep.checkup.size import Size, gpu_types


def make(choice: str | None, home: Home, facts: Facts, places: Mapping[str, Place], size: Size) -> Addition | None:
    """None if there is nothing new."""
    if not facts.nodes:
        return None
    site, here = home.site, schedulers.cluster_name() or ""
    cluster = facts.one(JOB, "SLURM_CLUSTER_NAME") or here
    file = sites.find(choice, lambda: here)
    keys: dict[str, Any] = {}
    seen: dict[str, bool] = {}
    is_for_many = bool(site.nodes_see.keys() - {cluster})  # on the other clusters, none of this need hold
    is_for_many |= cluster != here and "clusters" in size.resources.options()  # a flag, which the next run lacks
    if not findings.is_only_this_host(facts, size):
        for name in ("store", "runs"):
            if findings.access(facts, place := places[name]):
                seen |= _seen(place.path, findings.is_usable(facts, place))
            if not (is_for_many or getattr(site, name)) and (better := _better_place(name, facts, places)):
                keys[name] = str(better).replace("$", "$$")
                seen |= _seen(better, True)
    # What the job found in another partition than the site's does not go with that one.
    if not is_for_many and site.resources.partition in (None, facts.one(JOB, "SLURM_JOB_PARTITION")):
        keys["resources"] = _resources(facts, size, site.resources)
        if size.resources.gpus_per_node:
            keys["gpu_architecture"] = facts.agreed(lambda node: findings.gpu_architecture(facts, node))
    new = {key: value for key, value in keys.items() if value and (key == "resources" or not getattr(site, key))}
    before = site.nodes_see.get(cluster, {})
    if cluster and before | seen != before:
        new["nodes_see"] = site.nodes_see | {cluster: before | seen}
    name = here if here and "/" not in here and not here.startswith(".") else "default"
    return Addition(file or sites.sites_folder() / f"{name}.yaml", new) if new else None


def _seen(path: Path, answer: bool) -> dict[str, bool]:
    """Where a link does not work, its target may still."""
    return dict.fromkeys(visibility.names_to_see(path) if answer else [str(path)], answer)


def _better_place(name: str, facts: Facts, places: Mapping[str, Place]) -> Path | None:
    """One that works is left only for scratch, and only while nobody has chosen it or put anything there."""
    scratch = findings.shared_scratch(facts, places)
    if findings.is_usable(facts, places[name]):
        is_in_use = any(_holds_something(places[key].path) for key in ("store", "runs"))
        return scratch.path / "runpack" / name if scratch and not (is_in_use or os.getenv("RUNPACK_HOME")) else None
    shared = scratch or (places["home"] if findings.is_usable(facts, places["home"]) else None)
    is_known_to_fail = findings.access(facts, places[name]) or not places[name].folder
    if not (shared and is_known_to_fail):
        return None
    return shared.path / ("runpack" if scratch else ".local/share/runpack") / name


def _holds_something(folder: Path) -> bool:
    return any(folder.glob("[0-9a-f]*/run.json")) or any(folder.glob("bundles/*.json"))


def _resources(facts: Facts, size: Size, written: Resources) -> dict[str, str]:
    def gpu_type(node: str) -> str | None:
        kinds = gpu_types(facts.one(node, "gres"))
        return kinds[0] if len(kinds) == 1 else None

    asked = size.resources
    is_wanted = asked.partition or not size.gpus_elsewhere  # and not just the default, where the GPUs are in another
    learnt = {
        "account": facts.one(JOB, "SLURM_JOB_ACCOUNT").removeprefix("(null)"),
        "partition": facts.one(JOB, "SLURM_JOB_PARTITION") if is_wanted else None,
        "qos": asked.qos,
        "constraint": asked.constraint,
        "gpu_type": (asked.gpu_type or facts.agreed(gpu_type)) if asked.gpus_per_node else None,
    }
    return {key: value for key, value in learnt.items() if value and value.isprintable() and not getattr(written, key)}
