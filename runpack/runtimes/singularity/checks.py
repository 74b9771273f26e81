"""What this machine has for Apptainer or Singularity, and the fix for what it lacks."""

from __future__ import annotations

from runpack.base import process
from runpack.base.errors import RunpackError
from runpack.recipe.site import Site
from runpack.runtimes import apptainer, squashfs
from runpack.runtimes.apptainer import Apptainer
from runpack.runtimes.checks import Check
from runpack.runtimes.singularity import abilities
from runpack.runtimes.singularity.abilities import Abilities


def examine(site: Site, name: str | None) -> list[Check]:
    """Tries everything afresh, which takes a second or two."""
    runtime = apptainer.find(name)
    ask = abilities.assume if site.install_image else abilities.probe
    able = ask(runtime) if runtime else None
    checks = [_runtime(runtime, able), _user_namespaces(), _fuse()]
    if able and not able.problem and not site.install_image:
        checks.append(_zstd(able))
    return [*checks, _mksquashfs(runtime)]


def _runtime(runtime: Apptainer | None, able: Abilities | None) -> Check:
    if not (runtime and able):
        return Check("runtime", False, "no Apptainer or Singularity is on PATH", apptainer.SETUP_HINT)
    if able.problem:
        fix = "Load your cluster's own module for it, or ask for user namespaces to be allowed."
        return Check("runtime", False, f"{able.version} starts no container: {able.problem}", fix)
    return Check("runtime", True, f"{able.version} at {runtime.program}")


def _user_namespaces() -> Check:
    try:
        process.run(["unshare", "--map-root-user", "--mount", "true"])
    except RunpackError:
        fix = "Use a setuid runtime or Docker, or ask an administrator to allow them (user.max_user_namespaces)."
        return Check("user namespaces", False, "not allowed, so a runtime without setuid cannot work", fix)
    return Check("user namespaces", True, "allowed")


def _fuse() -> Check:
    if abilities.can_open_fuse():
        return Check("FUSE", True, "/dev/fuse is open to you")
    detail = "/dev/fuse is closed to you, so a runtime without setuid runs unpacked copies of images"
    return Check("FUSE", False, detail, "Ask an administrator for: chmod 666 /dev/fuse")


def _zstd(able: Abilities) -> Check:
    if "zstd" in able.bases and "zstd" in able.layers:
        return Check("zstd", True, "the runtime mounts bundles as they are")
    form = "gzip" if "gzip" in able.layers else "plain folders"
    if abilities.can_open_fuse():
        fix = f"A newer runtime saves that time and room. {apptainer.NEWER_HINT}"
    else:
        fix = "Access to /dev/fuse, or a recent runtime with setuid, saves that time and room."
    return Check("zstd", False, f"the runtime cannot mount it, so each image is converted once to {form}", fix)


def _mksquashfs(runtime: Apptainer | None) -> Check:
    try:
        return Check("mksquashfs", True, str(squashfs.find_tool("mksquashfs", runtime)))
    except RunpackError as error:
        return Check("mksquashfs", False, f"{error.message}, which `build` needs", error.hint)
