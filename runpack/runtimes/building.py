"""The program that builds images."""

from __future__ import annotations

from runpack.recipe.site import Site
from runpack.runtimes import apptainer
from runpack.runtimes.apptainer import Apptainer


def for_building(site: Site) -> Apptainer:
    """Images are built with Apptainer, whichever runtime is to run them."""
    if site.runtime is None:
        return apptainer.require(None)
    from runpack.runtimes import table  # slow to load

    return apptainer.require(table.default_program(site))
