"""Releases of Slurm that are later than this machine's, taken from Debian and made to run on their own libraries."""

import shutil
from pathlib import Path

from tests.stack import tools
from tests.stack.system import call

DEFAULT = "24.11"
# Each with the Debian suite that has it. The machine's own is 22.05, and `newest` moves with Debian's next release.
SUITES = {"22.05": None, "24.11": "trixie", "newest": "testing"}
_PACKAGES = (
    *("slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins", "libpmix2t64"),
    *("slurmdbd", "slurm-wlm-mysql-plugin"),
)
_SOURCE = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian {} main\n"
_LIBRARIES = next(Path("/usr/lib").glob("*-linux-gnu*/slurm-wlm"), Path("/usr/lib/none")).parent.relative_to("/")


def replacements(release):
    """What to mount over which path of a host, so that it has this release in place of the machine's."""
    if not SUITES[release]:
        return {}
    root = unpacked(release)
    return {path: target for path in _parts(root) if (target := Path("/", path.relative_to(root))).exists()}


def unpacked(release):
    """The folder that a later release's packages are unpacked in."""
    suite = SUITES[release]
    return tools.cached(f"slurm-{suite}", repr(_PACKAGES), lambda folder: _install(suite, folder))


def _parts(root):
    programs = (path for folder in ("usr/bin", "usr/sbin") for path in (root / folder).iterdir())
    return [*filter(_is_slurms, programs), root / _LIBRARIES / "slurm-wlm", root / _LIBRARIES / "pmix2"]


def _is_slurms(program):
    return _is_elf(program) and b"libslurmfull.so" in program.read_bytes()


def _is_elf(path):
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _install(suite, root):
    apt = root / "apt"
    for package in _download(suite, apt):
        call("dpkg-deb", "--extract", package, root)
    shutil.rmtree(apt)
    libraries = root / _LIBRARIES
    search_path = ("--force-rpath", "--set-rpath", f"{libraries}/slurm-wlm:{libraries}")
    loader = libraries / Path(call("patchelf", "--print-interpreter", "/bin/sh").strip()).name
    for part in _parts(root):
        if part.is_dir():
            call("patchelf", *search_path, *filter(_is_elf, part.rglob("*.so*")))
        else:
            call("patchelf", "--set-interpreter", loader, *search_path, part)


def _download(suite, folder):
    """The packages with all that they need, as for a machine that has nothing yet."""
    for needed in ("lists/partial", "archives/partial", "none"):
        (folder / needed).mkdir(parents=True)
    (folder / "sources.list").write_text(_SOURCE.format(suite))
    (folder / "status").touch()
    places = {
        "Dir::State::Lists": "lists",
        "Dir::State::Status": "status",
        "Dir::Cache": ".",
        "Dir::Etc::SourceList": "sources.list",
        "Dir::Etc::SourceParts": "none",
    }
    apt = ("apt-get", "--yes", *(f"--option={name}={folder / place}" for name, place in places.items()))
    call(*apt, "update")
    call(*apt, "install", "--download-only", "--no-install-recommends", *_PACKAGES)
    return sorted(folder.glob("archives/*.deb"))
