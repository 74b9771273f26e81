"""Chooses srun's --mpi: the interface by which the image's MPI learns of its world from Slurm."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from runpack.base.errors import RunpackError

if TYPE_CHECKING:
    from runpack.bundle.image import Image
    from runpack.launchers.launcher import LaunchContext

# Slurm names a folder to PMIx's clients. Where the container lacks it, Open MPI 5 loses shared memory and crashes.
PMIX_FOLDER = "--export=ALL,SLURM_PMIX_TMPDIR=/dev/shm"


class Library(NamedTuple):
    """A family of MPI libraries."""

    title: str
    interfaces: tuple[str, ...]  # those that it may have been built for, the likeliest first
    mpiexec_options: tuple[str, ...] = ()  # what its mpiexec needs in a container on a small machine


_OF_OPEN_MPI = ("--oversubscribe", "--allow-run-as-root", "--bind-to", "none")
OPEN_MPI = Library("Open MPI", ("pmix",), _OF_OPEN_MPI)
OLD_OPEN_MPI = Library("Open MPI", ("pmix", "pmi2"), _OF_OPEN_MPI)  # before 5
MPICH = Library("MPICH", ("pmi2", "pmix"), ("-launcher", "fork"))
UNKNOWN = Library("MPI", ("pmix", "pmi2"))


def library_of(image: Image) -> Library:
    """Judged by packages and programs. An environment's own MPI comes before the system's."""
    packages, programs = image.packages, set(image.programs)
    if "openmpi" in packages:
        return OLD_OPEN_MPI if packages["openmpi"].startswith("4.") else OPEN_MPI
    if packages.keys() & {"mpich", "impi-rt"}:
        return MPICH
    found = {}  # each with the name that only Debian's build has
    if "ompi_info" in programs:
        found["mpirun.openmpi"] = OLD_OPEN_MPI if "orterun" in programs and "prte" not in programs else OPEN_MPI
    if programs & {"mpichversion", "mpiexec.hydra", "mpiname"}:
        found["mpirun.mpich"] = MPICH
    likely = [library for name, library in found.items() if len(found) == 1 or name not in programs]
    return likely[0] if len(likely) == 1 else UNKNOWN


def srun_options(context: LaunchContext) -> tuple[str, ...]:
    """Refuses a choice that cannot make one world."""
    named = _named_in(context.cluster.srun_options)
    chosen = _choose(context, named)
    own = () if named or not chosen else (f"--mpi={chosen}",)
    return (*own, PMIX_FOLDER) if chosen.startswith("pmix") else own


def _choose(context: LaunchContext, named: str | None) -> str:
    """The site's own choice, or else the likeliest. Empty if one rank can do without."""
    library, offered = library_of(context.image), context.cluster.mpi_interfaces
    if named:
        if offered and named not in offered:
            raise RunpackError(
                f"the site's srun options have --mpi={named}, but this cluster offers {', '.join(offered)}",
                "Correct it, or leave it out for runpack to choose.",
            )
        if library is OPEN_MPI and named in ("pmi2", "none") and context.shape.world_size > 1:
            raise RunpackError(
                f"the site's srun options have --mpi={named}, but the image's Open MPI works only with PMIx",
                "Each rank would be a world of its own. Leave that option out, or build with MPICH.",
            )
        return named
    usable = [name for name in library.interfaces if not offered or name in offered]
    if context.shape.world_size == 1 and (not usable or not context.cluster.trusts_bundle):
        return ""
    if not usable:
        raise RunpackError(
            f"the image's {library.title} needs srun's --mpi={library.interfaces[0]}, "
            f"but this cluster offers {', '.join(offered)}",
            "Build with an MPI that suits it, such as `pip install mpich` for pmi2, "
            "or choose one yourself with `srun: --mpi=NAME` in the site.",
        )
    if usable[0] == "pmi2" and not context.cluster.trusts_bundle:
        raise RunpackError(
            "this bundle was not built by you here, and its MPI needs PMI-2, "
            "by which a program can have Slurm start commands outside the container",
            "If you trust it, put `srun: --mpi=pmi2` in the site.",
        )
    return usable[0]


def _named_in(options: Sequence[str]) -> str | None:
    names = re.findall(r"(?:^|\0)--mpi[=\0]([^\0]*)", "\0".join(options))
    return names[-1] if names else None
