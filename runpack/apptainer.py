"""Finds Apptainer or Singularity, and installs one where there is none."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from runpack import process
from runpack.errors import RunpackError

# Variables by which a shell adds mounts or variables to every container that it starts.
INJECTING_VARIABLES = re.compile(
    r"(APPTAINER|SINGULARITY)(ENV_.*|_(BIND|BINDPATH|MOUNT|OVERLAY|OVERLAYIMAGE|HOME|ENV_FILE|PWD|CWD"
    r"|CONTAIN|CONTAINALL|COMPAT|FAKEROOT|NV|ROCM|WRITABLE|WRITABLE_TMPFS))"
)
_ALL_CAPABILITIES = (1 << 38) - 1
_SETUP_HINT = "Load your cluster's module for it, or install one without root: runpack setup"


@dataclass(frozen=True)
class Apptainer:
    program: Path

    @property
    def exec_options(self) -> tuple[str, ...]:
        """What `exec` needs on this host, whatever it runs."""
        return ("--userns",) if _is_limited_root() else ()

    def environment(self) -> dict[str, str]:
        """For running it: its own helpers in reach, and nothing that would leak into a container."""
        env = {name: value for name, value in os.environ.items() if not INJECTING_VARIABLES.fullmatch(name)}
        return env | {"PATH": f"{self.program.parent}:{env.get('PATH', os.defpath)}"}

    def tool(self, name: str) -> Path:
        """A helper such as mksquashfs. The runtime's own copy wins, since it is the one that fits."""
        prefix = self.program.resolve().parent.parent
        folders = [prefix / "libexec/apptainer/bin", prefix / "bin", default_prefix() / "bin"]
        search = [*map(str, folders), os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"]
        if found := shutil.which(name, path=":".join(search)):
            return Path(found)
        raise RunpackError(f"{name} is not on this machine", "Install it without root: runpack setup --force")


def default_prefix() -> Path:
    """Outside RUNPACK_HOME, so that clearing or moving the store does not take the runtime along."""
    return platformdirs.user_data_path("runpack-apptainer")


def find(name: str | None = None) -> Apptainer | None:
    """The runtime called `name`, or else the first on PATH, or else the one that `setup` installed."""
    for search in (None, str(default_prefix() / "bin")):
        for candidate in [name] if name else ["singularity", "apptainer"]:
            if found := shutil.which(candidate, path=search):
                return Apptainer(Path(found).absolute())
    return None


def require(name: str | None = None) -> Apptainer:
    if runtime := find(name):
        return runtime
    raise RunpackError(f"no container runtime: {name or 'apptainer or singularity'} is not on PATH", _SETUP_HINT)


def install(prefix: Path) -> Apptainer:
    """Install Apptainer with squashfs-tools and squashfuse from conda-forge. Needs no root."""
    import asyncio

    import rattler

    async def fetch() -> None:
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], ["apptainer>=1.4"], virtual_packages=virtual)
        await rattler.install(records, prefix, show_progress=False)

    try:
        asyncio.run(fetch())
    except Exception as error:  # rattler's errors share no base class
        raise RunpackError(
            f"could not install Apptainer into {prefix}: {error}",
            "It comes from conda-forge: run this on a node that reaches the internet.",
        ) from None
    runtime = Apptainer(prefix.absolute() / "bin/singularity")
    process.run([runtime.program, "--version"], env=runtime.environment())
    return runtime


def _is_limited_root() -> bool:
    """Root in a VM or a pod often lacks a capability that the runtime insists on passing along."""
    if os.geteuid():
        return False
    bounding = re.search(r"CapBnd:\s*(\w+)", Path("/proc/self/status").read_text())
    return bounding is not None and int(bounding[1], 16) & _ALL_CAPABILITIES != _ALL_CAPABILITIES
