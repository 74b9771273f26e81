"""Finds the site that a command works under, and with it the store and the runs."""

from __future__ import annotations

import os
import re

from runpack.base.errors import RunpackError
from runpack.recipe import site
from runpack.recipe.site import Site
from runpack.runs.home import Home


def find_home(site_choice: str | None = None) -> Home:
    return Home(_with_shells_clusters(site.choose(site_choice, _cluster_name)))


def _cluster_name() -> str | None:
    from runpack.schedulers import table as schedulers  # slow to load, and only a choice among sites asks

    return schedulers.cluster_name()


def _with_shells_clusters(chosen: Site) -> Site:
    """Some sites' modules set these. As a part of the site, the choice is recorded, and holds for a resume."""
    clusters = os.environ.get("SLURM_CLUSTERS") or os.environ.get("SBATCH_CLUSTERS")
    if not clusters or "clusters" in chosen.resources.options():
        return chosen
    if not re.fullmatch(r"[\w.,-]+", clusters):
        raise RunpackError(f"{clusters!r} is not a list of clusters", "Correct SLURM_CLUSTERS or SBATCH_CLUSTERS.")
    resources = chosen.resources.model_copy(update={"sbatch": (*chosen.resources.sbatch, f"--clusters={clusters}")})
    return chosen.model_copy(update={"resources": resources})
