"""The sources of the paths that a run needs beyond its bundle's. A new one is a file here and a line in SOURCES."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from runpack.paths.need import Need
from runpack.paths.sources import flags
from runpack.paths.sources.context import RunContext

SOURCES: tuple[Callable[[RunContext], Iterable[Need]], ...] = (flags.needs,)
