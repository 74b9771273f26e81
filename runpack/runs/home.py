"""Where the store and the runs live."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from runpack.base import hostpath
from runpack.bundle import pins
from runpack.bundle.store import Store
from runpack.recipe.site import Site
from runpack.runs import catalog
from runpack.runs.folder import RunFolder


@dataclass(frozen=True)
class Home:
    site: Site

    @functools.cached_property
    def root(self) -> Path:
        if given := os.environ.get("RUNPACK_HOME"):
            return hostpath.typed(given, "RUNPACK_HOME")
        return platformdirs.user_data_path("runpack")

    @property
    def store(self) -> Store:
        return Store(Path(self.site.store or self.root / "store"))

    @property
    def runs(self) -> Path:
        return Path(self.site.runs or self.root / "runs")

    @property
    def writers(self) -> Path:
        """The registers of which run wrote which file. A site names its `runs` where compute nodes see them."""
        return self.runs / ".writers" if self.site.runs else self.root / "writers"

    def run_folders(self) -> list[RunFolder]:
        """Those that are listed here, and those of other sites that use this store, as far as they are in reach."""
        pinned = map(RunFolder, pins.targets(self.store).values())
        whole = {*catalog.folders(self.runs), *(folder for folder in pinned if os.path.isfile(folder.record))}
        return sorted(whole, key=lambda folder: folder.path)
