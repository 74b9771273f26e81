"""What this machine has for Apptainer or Singularity, and the fix for what it lacks."""

from __future__ import annotations

import sys

from runpack.base import process
from runpack.base.errors import RunpackError
from runpack.bundle.blob import Blob
from runpack.recipe.site import Site
from runpack.runs.home import Home
from runpack.runtimes import apptainer, squashfs
from runpack.runtimes.apptainer import Apptainer
from runpack.runtimes.checks import Check
from runpack.runtimes.forms import FORM_NAMES
from runpack.runtimes.singularity import abilities
from runpack.runtimes.singularity.abilities import Abilities
from runpack.runtimes.singularity.fitting import Fitting

# Ubuntu's AppArmor lets the namespace be made, and then refuses the map.
_ENTER_NAMESPACES = """
import ctypes, os, sys
uid, new_user, new_mounts = os.geteuid(), 0x10000000, 0x20000
if ctypes.CDLL(None).unshare(new_user | new_mounts):
    sys.exit(1)
os.write(os.open("/proc/self/uid_map", os.O_WRONLY), b"0 %d 1" % uid)
"""
_ANY_BLOB = Blob(sha256="0" * 64, size=0)


def examine(site: Site, name: str | None) -> list[Check]:
    """Tries everything afresh, which takes a second or two."""
    runtime, store = apptainer.find(name), Home(site).store
    if not runtime:
        return [_runtime(None, None), _user_namespaces(), _fuse(), _mksquashfs(None)]
    able = abilities.assume(runtime) if site.install_image else abilities.probe(runtime, store)
    fitting = Fitting(able, able.settings, site, store)
    checks = [_runtime(runtime, able), of_settings(fitting), _user_namespaces(), _fuse()]
    is_limited = any(name.startswith("allow container") for name in fitting.settings.notable())
    if not (able.problem or site.install_image or is_limited):
        checks.append(_zstd(able))
    return [*checks, _mksquashfs(runtime)]


def of_settings(fitting: Fitting) -> Check:
    """Those that bear on a run, and what comes of them."""
    name, settings = "runtime settings", fitting.settings
    try:
        fitting.require_mounts()
        forms = {"base": fitting.base_form(_ANY_BLOB, "zstd"), "layers": fitting.layer_form(_ANY_BLOB)}
    except RunpackError as error:
        return Check(name, False, error.message, error.hint, required=True)
    if not settings.values:
        return Check(name, True, "its file cannot be read, so the defaults are assumed")
    told = [settings.quote(setting) for setting in settings.notable()]
    told += [f"`bind path = {target}`" for target in settings.binds if not target.startswith("/etc/")]
    if fitting.able.takes_loop_devices and not settings.shares_loop_devices:
        told.append(f"{settings.loop_devices} loop devices for all images on a node")
    if not told:
        return Check(name, True, f"{settings.file} limits nothing")
    effects = "".join(f"; an image's {part}: {FORM_NAMES[form]}" for part, form in forms.items() if form)
    return Check(name, True, f"{settings.file} has {', '.join(told)}{effects}")


def _runtime(runtime: Apptainer | None, able: Abilities | None) -> Check:
    if not (runtime and able):
        return Check("runtime", False, "no Apptainer or Singularity is on PATH", apptainer.SETUP_HINT)
    if able.problem:
        fix = "Load your cluster's own module for it, or ask for user namespaces to be allowed."
        return Check("runtime", False, f"{able.version} starts no container: {able.problem}", fix)
    return Check("runtime", True, f"{able.version} at {runtime.program}")


def _user_namespaces() -> Check:
    try:
        process.run([sys.executable, "-I", "-S", "-c", _ENTER_NAMESPACES])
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
