"""Has Apptainer build a SIF, without root, and takes it into the store only once it is whole."""

from __future__ import annotations

import os
import platform
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from runpack.base import process
from runpack.base.errors import RunpackError, ToolError
from runpack.base.regex import Regex
from runpack.bundle import sif_format
from runpack.bundle.blob import Blob
from runpack.freeze.image.bases import pinned
from runpack.freeze.image.bases.pinned import Pinned
from runpack.freeze.image.source import ImageRequest
from runpack.runtimes import apptainer, squashfs

_TEMPORARY = ("APPTAINER_TMPDIR", "SINGULARITY_TMPDIR")
_OUT_OF_ROOM = Regex("no space left|quota exceeded", re.IGNORECASE)
_QUICK_PACKING = ("--mksquashfs-args", "-comp zstd -Xcompression-level 3")  # five times quicker than gzip


@contextmanager
def workshop() -> Iterator[Path]:
    """A folder for unpacked images. It is not in the store, since cluster file systems are slow with small files."""
    parent = next(filter(None, map(os.environ.get, _TEMPORARY)), None) or tempfile.gettempdir()
    hint = (
        f"Temporary space in {parent} ran out, or else the store's did. "
        "Set APPTAINER_TMPDIR to a folder with room for the unpacked image; RUNPACK_HOME moves the store."
    )
    if not os.access(parent, os.W_OK | os.X_OK):
        raise RunpackError(f"cannot write temporary files in {parent}", "Create it, or change APPTAINER_TMPDIR.")
    try:
        with tempfile.TemporaryDirectory(prefix="runpack-", dir=parent) as folder:
            yield Path(folder).absolute()
    except ToolError as error:
        if _OUT_OF_ROOM.search(f"{error.message} {error.output}"):
            raise ToolError(error.message, hint) from None
        raise
    except OSError as error:
        if _OUT_OF_ROOM.search(str(error)):
            raise RunpackError(f"cannot build the image: {error.strerror}", hint) from None
        raise


def build(request: ImageRequest, source: str | Path, pins: Sequence[Pinned] = (), hint: str = "") -> Blob:
    """Build a SIF from `source`, which is what `apptainer build` takes, but not a definition file."""
    return _build(request, [], [], source, None, pins, hint)


def build_definition(
    request: ImageRequest, file: Path, options: Sequence[str], context: Path, pins: Sequence[Pinned], hint: str
) -> Blob:
    if not request.runtime.is_apptainer and os.geteuid():  # Apptainer stands in for root by itself
        options = [*options, "--fakeroot"]
        hint += " Singularity needs you in /etc/subuid for this, and Apptainer does not: runpack setup --force"
    # A root that lacks a capability has them all again in a user namespace.
    wrapper = ["unshare", "--map-root-user"] if apptainer.is_limited_root() else []
    return _build(request, wrapper, options, file, context, pins, hint)


def pack(request: ImageRequest, root: Path) -> Blob:
    """Pack a folder that is an Apptainer sandbox already into a SIF."""
    with request.store.scratch() as scratch:
        mksquashfs, file = squashfs.find_tool("mksquashfs", request.runtime), scratch / "image.sif"
        squashfs.pack_folder(mksquashfs, root, file, "zstd", offset=sif_format.DATA_OFFSET)
        sif_format.write_header(file, platform.machine())
        return request.store.adopt(file)


def _build(
    request: ImageRequest,
    wrapper: Sequence[str],
    options: Sequence[str],
    source: str | Path,
    cwd: Path | None,
    pins: Sequence[Pinned],
    hint: str,
) -> Blob:
    runtime = request.runtime
    packing = _QUICK_PACKING if runtime.offers("build", _QUICK_PACKING[0]) else ()
    with request.reporter.task(f"Building {request.source}"), workshop() as folder, request.store.scratch() as scratch:
        file = scratch.absolute() / "image.sif"
        takes_file = bool(pins) and runtime.offers("build", "--authfile")
        if takes_file:
            pinned.write_auth_file(pins, folder / "logins.json")
            options = [*options, f"--authfile={folder}/logins.json"]
        env = pinned.environment(pins, runtime.environment(), with_login=not takes_file)
        # The store is the cache. Apptainer's own would fill the home folder with a second copy.
        argv = [*wrapper, str(runtime.program), "build", "--disable-cache", *packing, *options, str(file), str(source)]
        hint = " ".join([hint, *pinned.advice(pins)]).strip()
        _run_logged(argv, cwd, env | dict.fromkeys(_TEMPORARY, str(folder)), hint)
        sif_format.check(file)
        return request.store.adopt(file)


def _run_logged(argv: Sequence[str], cwd: Path | None, env: Mapping[str, str], hint: str) -> None:
    """Run a build with both streams in one log, since what fails in %post may say why on either."""
    child = process.start(argv, cwd=cwd, env=env, stdout=process.PIPE, stderr=process.STDOUT)
    try:
        output = child.communicate()[0].decode(errors="replace")
    except BaseException:
        child.terminate()
        child.wait()
        raise
    if child.returncode:
        raise process.failure("the image could not be built", output.splitlines(), hint)
