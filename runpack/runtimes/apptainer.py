"""Finds Apptainer or Singularity, and installs one where there is none."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import platformdirs

from runpack.base import process
from runpack.base.errors import RunpackError
from runpack.base.regex import Regex

# Variables by which a shell adds mounts or variables to every container that it starts.
INJECTING_VARIABLES = Regex(
    r"(APPTAINER|SINGULARITY)(ENV_.*|_(BIND|BINDPATH|MOUNT|OVERLAY|OVERLAYIMAGE|HOME|ENV_FILE|PWD|CWD"
    r"|CONTAIN|CONTAINALL|COMPAT|FAKEROOT|NV|ROCM|WRITABLE|WRITABLE_TMPFS))"
)
# Of the host, a container gets only what is mounted by name.
ISOLATION = ("--cleanenv", "--no-home", "--no-mount", "tmp,cwd,hostfs", "--pwd", "/")
# SingularityCE's OCI mode, which a site can make the default, does not mount as the native one does.
NATIVE_MODE = {"SINGULARITY_OCI": "false", "SINGULARITY_NO_OCI": "true"}
SETTINGS_VARIABLES = ("APPTAINER_CONFIG_FILE", "SINGULARITY_CONFIG_FILE")
_ALL_CAPABILITIES = (1 << 38) - 1
NEWER_HINT = "To install one without root: runpack setup --prefix DIR, and put DIR/bin first on PATH."
SETUP_HINT = "Load your cluster's module for it, or install one without root: runpack setup"


class Apptainer(NamedTuple):
    program: Path

    @property
    def exec_options(self) -> tuple[str, ...]:
        """What `exec` needs on this host, whatever it runs."""
        return ("--userns",) if is_limited_root() else ()

    def environment(self) -> dict[str, str]:
        """For running it: its own helpers in reach, and nothing that would leak into a container."""
        env = {name: value for name, value in os.environ.items() if not INJECTING_VARIABLES.fullmatch(name)}
        return env | NATIVE_MODE | {"PATH": f"{self.program.parent}:{env.get('PATH', os.defpath)}"}

    @property
    def prefix(self) -> Path:
        return self.program.resolve().parent.parent

    @property
    def is_apptainer(self) -> bool:
        return self.version().startswith("apptainer")

    def settings_file(self) -> str:
        """The apptainer.conf or singularity.conf that it reads. Empty if that cannot be told."""
        name = "apptainer" if self.is_apptainer else "singularity"
        chosen = map(os.getenv, SETTINGS_VARIABLES if name == "apptainer" else SETTINGS_VARIABLES[1:])
        told = process.run([self.program, "buildcfg"], env=self.environment(), check=False).text
        built_in = re.findall(rf"^{name.upper()}_CONF_FILE=([^\0\n]*)", told, re.MULTILINE)
        usual = (f"{top}/etc/{name}/{name}.conf" for top in (self.prefix, ""))  # a site's wrapper may not tell
        return next(
            (os.path.abspath(file) for file in (*chosen, *built_in, *usual) if file and os.path.isfile(file)), ""
        )

    def version(self) -> str:
        """Such as "apptainer version 1.4.5"."""
        return process.run([self.program, "--version"], env=self.environment()).text.strip()

    def usage(self, command: str) -> str:
        return process.run([self.program, command, "--help"], env=self.environment()).text

    def offers(self, command: str, option: str) -> bool:
        return f" {option} " in self.usage(command)


def default_prefix() -> Path:
    """Outside RUNPACK_HOME, so that clearing or moving the store does not take the runtime along."""
    return platformdirs.user_data_path("runpack-apptainer")


def find(name: str | None = None) -> Apptainer | None:
    """The runtime called `name`, or else the first on PATH, or else the one that `setup` installed."""
    name = None if name == "singularity" else name  # it names the family, as Apptainer answers to it too
    for search in (None, str(default_prefix() / "bin")):
        for candidate in [name] if name else ["singularity", "apptainer"]:
            if found := shutil.which(candidate, path=search):
                return Apptainer(Path(found).absolute())
    return None


def require(name: str | None = None) -> Apptainer:
    if runtime := find(name):
        return runtime
    raise missing(name)


def missing(name: str | None) -> RunpackError:
    return RunpackError(f"no container runtime: {name or 'apptainer or singularity'} is not on PATH", SETUP_HINT)


def best_for_building(runtime: Apptainer) -> Apptainer:
    """The one that `setup` installed, if `runtime` is a Singularity: that needs root's help for more."""
    installed = default_prefix() / "bin/singularity"
    return Apptainer(installed) if installed.exists() and not runtime.is_apptainer else runtime


def install(prefix: Path) -> Apptainer:
    """Install Apptainer with squashfs-tools and squashfuse from conda-forge. Needs no root."""
    import asyncio

    import rattler

    async def fetch(wanted: str, folder: Path) -> None:
        records = await rattler.solve(["conda-forge"], [wanted], virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, folder, show_progress=False)

    try:
        asyncio.run(fetch("apptainer>=1.4", prefix))
        # Later builds have a libfuse that never answers a request for a birth time, so `stat FILE` hangs for ever.
        asyncio.run(fetch("squashfuse<0.6", prefix / "libexec/squashfuse"))
    except Exception as error:  # rattler's errors share no base class
        raise RunpackError(
            f"could not install Apptainer into {prefix}: {error}",
            "It comes from conda-forge: run this on a node that reaches the internet.",
        ) from None
    preferred = prefix / "libexec/apptainer/bin/squashfuse_ll"  # Apptainer looks there first
    preferred.unlink(missing_ok=True)
    preferred.symlink_to("../../squashfuse/bin/squashfuse_ll")
    runtime = Apptainer(prefix.absolute() / "bin/singularity")
    process.run([runtime.program, "--version"], env=runtime.environment())
    return runtime


def is_limited_root() -> bool:
    """Root in a VM or a pod often lacks a capability that the runtime insists on passing along."""
    if os.geteuid():
        return False
    bounding = re.search(r"CapBnd:\s*(\w+)", Path("/proc/self/status").read_text())
    return bounding is not None and int(bounding[1], 16) & _ALL_CAPABILITIES != _ALL_CAPABILITIES
