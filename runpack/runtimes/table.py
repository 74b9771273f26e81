"""Every container runtime, and the choice among them."""

from __future__ import annotations

from dataclasses import replace

from runpack.base.report import Reporter
from runpack.bundle.store import Store
from runpack.recipe.site import Site
from runpack.runtimes.checks import Check
from runpack.runtimes.docker.runtime import Docker
from runpack.runtimes.runtime import Runtime
from runpack.runtimes.singularity.runtime import Singularity

# By the name that --runtime takes. Any other name is that of the default's program.
RUNTIMES: dict[str, type[Runtime]] = {
    "singularity": Singularity,
    "docker": Docker,
}
_DEFAULT = Singularity


def named(name: str | None, site: Site) -> Runtime:
    return RUNTIMES.get(name or "", _DEFAULT)(site, name)


def or_fallback(runtime: Runtime, store: Store, *, dry_run: bool, reporter: Reporter) -> Runtime:
    """For a local run: `runtime`, unless nobody chose it, it does not work here, and another does."""
    if runtime.name or runtime.site.setup or runtime.works_here(store, dry_run=dry_run):
        return runtime
    for other in _others(runtime.site):
        if other.works_here(store, dry_run=dry_run):
            reporter.note(f"Using {other.title}, the only container runtime that works here.")
            return other
    return runtime


def examine(site: Site) -> list[Check]:
    """Every runtime's checks. The default must work unless another does, and another only if the site names it."""
    others = [(runtime.check(), runtime.name == site.runtime) for runtime in _others(site)]
    needs_default = not site.setup and not any(checks[0].ok for checks, _ in others)
    every = [(_DEFAULT(site, default_program(site)).check(), needs_default), *others]
    return [check for (first, *rest), required in every for check in (replace(first, required=required), *rest)]


def _others(site: Site) -> list[Runtime]:
    return [kind(site, name) for name, kind in RUNTIMES.items() if kind is not _DEFAULT]


def default_program(site: Site) -> str | None:
    """The program that the site names for the default runtime, if it names one."""
    return None if site.runtime in RUNTIMES else site.runtime
