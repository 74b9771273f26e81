"""Chooses the container runtime for a run and readies the image for it."""

from __future__ import annotations

import platform
import re
import shutil
import sys
from dataclasses import dataclass, replace

from runpack.base import process
from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.base.shell import Place
from runpack.bundle.bundle import Bundle
from runpack.bundle.image import Image
from runpack.bundle.store import Store
from runpack.paths.mounts import plan_mounts
from runpack.recipe.site import Site
from runpack.runs.record import Flags
from runpack.runtimes import abilities, apptainer, convert, docker_image, engine
from runpack.runtimes.abilities import Abilities
from runpack.runtimes.apptainer import Apptainer
from runpack.runtimes.container import Docker, Singularity
from runpack.runtimes.runtime import Runtime

_DOCKER_TASK = (sys.executable, "-E", "-m", "runpack.runtimes.docker_task")


@dataclass(frozen=True)
class Chosen:
    plan: Runtime
    description: str  # its name and version, for the record


def choose(bundle: Bundle, site: Site, flags: Flags, executor: str, *, dry_run: bool, reporter: Reporter) -> Chosen:
    """Unless this is a dry run, the bundle's blobs are in the store by now."""
    store, image, name = bundle.store, bundle.manifest.image, flags.runtime or site.runtime
    _check_architecture(image, executor)
    if name == "docker":
        if executor != "local":
            raise RunpackError("Docker cannot run a Slurm job", "Add --local, or choose: --runtime singularity")
        return _docker(image, store, dry_run, reporter)

    found = apptainer.find(name)
    able = _abilities(found, site, store, dry_run) if found else None
    is_free_choice = executor == "local" and not name and not site.setup
    if is_free_choice and (not able or able.problem) and engine.find():
        reporter.note("Using Docker, the only container runtime that works here.")
        return _docker(image, store, dry_run, reporter)

    plan = Singularity(name or "singularity", install_image=site.install_image, stage_image=site.stage_image)
    if not (found and able):
        if dry_run or site.setup:  # the site's set-up lines may load it on the compute nodes
            return Chosen(plan, "unknown")
        raise apptainer.missing(name)
    if able.problem:
        reporter.warn(f"{found.program} could not start a trial container on this machine: {able.problem}")
    forms = convert.forms_needed(image, able, _bound_folders(bundle, site))
    if not dry_run:
        convert.convert(image, forms, store, found, able.version, reporter)
    plan = replace(plan, program=found.program.name, folder=str(found.program.parent), options=able.options)
    return Chosen(replace(plan, has_mount_option=able.has_mount_option, forms=forms), able.version)


def _abilities(runtime: Apptainer, site: Site, store: Store, dry_run: bool) -> Abilities:
    if site.install_image:  # such a site runs no image from elsewhere, so none for a trial
        return abilities.assume(runtime)
    return abilities.recall_or_probe(runtime, store, remember=not dry_run)


def _bound_folders(bundle: Bundle, site: Site) -> list[str]:
    mounts = plan_mounts(bundle.manifest, (), site.mounts, Place("store"))
    named = (point for path in bundle.manifest.paths for point in path.mount_points)
    return [*(mount.target for mount in mounts if not mount.is_layer), *named]


def _docker(image: Image, store: Store, dry_run: bool, reporter: Reporter) -> Chosen:
    plan = Docker(_DOCKER_TASK, docker_image.name_of(image))
    if dry_run:
        return Chosen(plan, "docker")
    version = engine.connect().version()["Version"]
    convert.convert(image, Docker.forms(image), store, apptainer.find(), "Docker", reporter)
    docker_image.import_base(image, store, reporter)
    return Chosen(plan, f"docker version {version}")


def _check_architecture(image: Image, executor: str) -> None:
    present = {platform.machine()}
    if executor != "local" and image.architecture not in present and shutil.which("scontrol"):
        # Compute nodes may differ from the login node, as Grace Hopper ones do.
        present |= set(re.findall(r"\bArch=(\w+)", process.run(["scontrol", "show", "nodes"], check=False).text))
    if image.architecture not in present:
        here = "this machine" if executor == "local" else "this cluster"
        raise RunpackError(
            f"the bundle was built for {image.architecture} CPUs, and {here} has {' and '.join(sorted(present))}",
            "Build it again here. `runpack checkout` gives its code and its list of packages.",
        )
