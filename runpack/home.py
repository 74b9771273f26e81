"""Where the store and the runs live."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from runpack.bundle.store import Store
from runpack.execute import slurm
from runpack.recipe import hostpath, site
from runpack.recipe.site import Site


@dataclass(frozen=True)
class Home:
    site: Site

    @classmethod
    def find(cls, site_choice: str | None = None) -> Home:
        return cls(site.choose(site_choice, slurm.cluster_name))

    @functools.cached_property
    def root(self) -> Path:
        if given := os.environ.get("RUNPACK_HOME"):
            return hostpath.absolute(os.path.expanduser(given), hostpath.current_folder())
        return platformdirs.user_data_path("runpack")

    @property
    def store(self) -> Store:
        return Store(Path(self.site.store or self.root / "store"))

    @property
    def runs(self) -> Path:
        return Path(self.site.runs or self.root / "runs")
