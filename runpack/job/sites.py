"""Finds the site that a command works under, and with it the store and the runs."""

from __future__ import annotations

from runpack.recipe import site
from runpack.runs.home import Home
from runpack.schedulers import table as schedulers


def find_home(site_choice: str | None = None) -> Home:
    return Home(site.choose(site_choice, schedulers.cluster_name))
