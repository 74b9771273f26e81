"""What a source of needs is told about a run."""

from __future__ import annotations

from typing import NamedTuple

from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle
from runpack.paths.view import HostView
from runpack.recipe.site import Site
from runpack.runs.record import Flags


class RunContext(NamedTuple):
    """A run whose bundle's paths have been located."""

    bundle: Bundle
    site: Site
    flags: Flags
    view: HostView  # the files that its program sees so far
    reporter: Reporter
