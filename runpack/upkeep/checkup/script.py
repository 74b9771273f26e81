"""Writes the job's script: a real run's header, the settings of job.sh, and job.sh."""

from __future__ import annotations

import secrets
from collections.abc import Mapping

from runpack.base.shell import array, library, quote, with_variables
from runpack.job.prepare import Prepared
from runpack.recipe.sbatch import Options
from runpack.recipe.site import Site
from runpack.runtimes import apptainer
from runpack.schedulers.slurm import Slurm
from runpack.upkeep.checkup.places import Place

_PORTS = range(20000, 32768)  # those from which a run takes its MASTER_PORT


def header_of(wishes: Options, token: str) -> Options:
    """It names no folder, as Slurm ends a job whose log it cannot open."""
    return wishes | {"job-name": f"runpack-doctor-{token[:8]}", "chdir": "/", "output": "/dev/null", "export": "ALL"}


def render(header: Options, site: Site, token: str, places: Mapping[str, Place], prepared: Prepared | None) -> str:
    runtime = apptainer.find(site.runtime)
    copies = prepared and prepared.home.site.stage_image
    values = {
        "token": token,
        "nodes": header["nodes"] or "",
        "setup": "\n".join(site.setup),
        "runtime": runtime.program.name if runtime else site.runtime or "singularity",
        "runtime_folder": str(runtime.program.parent) if runtime else "",
        "port": str(secrets.choice(_PORTS)),
        "run": str(prepared.run.folder.path) if prepared else "",
        "tmp": _as_text(site.tmp or "${SLURM_TMPDIR:-${TMPDIR:-/tmp}}"),
        "copies": _as_text(copies) if copies else "",
    }
    lines = [
        "#!/bin/bash",
        *Slurm().header(header),
        *(f"doctor_{name}={quote(value)}" for name, value in values.items()),
        array("doctor_isolation", apptainer.ISOLATION),
        array("doctor_places", [word for p in places.values() if p.folder for word in (p.name, str(p.folder))]),
        library(__package__, "job.sh"),
    ]
    return "\n".join(lines)


def _as_text(path: str) -> str:
    """Shell code for job.sh to expand after the site's lines. As plain text, it is quoted until then."""
    return "".join(with_variables(path))
