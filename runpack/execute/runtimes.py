"""Chooses the container runtime for a run."""

from __future__ import annotations

from dataclasses import dataclass

from runpack import apptainer, process
from runpack.bundle.bundle import Bundle
from runpack.errors import RunpackError
from runpack.home import Home
from runpack.plan.container import Runtime, Singularity
from runpack.report import Reporter
from runpack.runs.record import Executor, Flags


@dataclass(frozen=True)
class Chosen:
    plan: Runtime
    description: str  # its name and version, for the record


def choose(
    bundle: Bundle, home: Home, flags: Flags, executor: Executor, *, dry_run: bool, reporter: Reporter
) -> Chosen:
    """Unless this is a dry run, the bundle's blobs are in the store by now."""
    site = home.site
    name = flags.runtime or site.runtime
    if name == "docker":
        raise RunpackError("the docker runtime is not available", "Use Apptainer or Singularity: runpack setup")
    # "singularity" names the family, as Apptainer answers to it too.
    found = apptainer.find(None if name == "singularity" else name)
    if not found and (dry_run or site.setup):  # the site's set-up lines may load it on the compute nodes
        return Chosen(Singularity(name or "singularity", install_image=site.install_image), "unknown")
    found = found or apptainer.require(name)
    plan = Singularity(found.program.name, str(found.program.parent), found.exec_options, site.install_image)
    return Chosen(plan, process.run([found.program, "--version"]).text.strip())
