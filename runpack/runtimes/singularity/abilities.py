"""Finds out what an Apptainer or Singularity can do here, by trying it on tiny images.

Its version tells little: the same release mounts through the kernel, through FUSE or not at all.
"""

from __future__ import annotations

import json
import os
import platform
import tempfile
from pathlib import Path

from runpack import __version__
from runpack.base import process
from runpack.base.errors import RunpackError, ToolError
from runpack.base.files import identity
from runpack.base.model import Model
from runpack.bundle import sif_format
from runpack.bundle.store import Store
from runpack.runtimes import apptainer, squashfs
from runpack.runtimes.apptainer import Apptainer

_LENT_BY_HOST = ("bin", "lib", "lib64", "usr")  # a shell, so that the images can be empty
_REPORT = 'test -d "$0" && echo "$SINGULARITY_CONTAINER"'
_TIMEOUT = 120


class Abilities(Model):
    version: str
    has_mount_option: bool
    problem: str | None = None  # why it starts no container; all that follows is then a guess
    options: tuple[str, ...] = ()
    bases: tuple[str, ...] = ("zstd", "gzip")  # the compressions that it mounts, without unpacking at each start
    layers: tuple[str, ...] = ("zstd", "gzip")
    nests: bool = True  # Singularity mounts layers before folders, so a folder hides the layers inside it


def recall_or_probe(runtime: Apptainer, store: Store, *, remember: bool) -> Abilities:
    key = _key(runtime)
    if memo := store.recall("abilities", key):
        return Abilities.model_validate(memo)
    found = probe(runtime)
    if remember and not found.problem:
        store.remember("abilities", key, found.model_dump())
    return found


def assume(runtime: Apptainer) -> Abilities:
    has_mount_option = runtime.offers("exec", "--mount")
    return Abilities(version=runtime.version(), has_mount_option=has_mount_option, options=runtime.exec_options)


def probe(runtime: Apptainer) -> Abilities:
    assumed = assume(runtime)
    with tempfile.TemporaryDirectory(prefix="runpack-probe-") as name:
        root = _empty_root(Path(name, "root"))
        try:
            trial = _first_that_starts(runtime, root)
        except ToolError as error:
            return assumed.model_copy(update={"problem": error.message})
        try:
            mksquashfs = squashfs.find_tool("mksquashfs", runtime)
        except RunpackError:  # then nothing could be converted either
            return assumed.model_copy(update={"options": trial.options})
        images = {compression: _pack(mksquashfs, root, compression) for compression in assumed.bases}
        bases = tuple(name for name, files in images.items() if files and trial.mounts(files[0]))
        layers = tuple(name for name, files in images.items() if files and trial.mounts(root, files[1]))
        nests = any(files and trial.mounts(root, files[1], root) for files in map(images.get, layers[:1]))
    return assumed.model_copy(update={"options": trial.options, "bases": bases, "layers": layers, "nests": nests})


def can_open_fuse() -> bool:
    return os.access("/dev/fuse", os.R_OK | os.W_OK)


class _Trial:
    def __init__(self, runtime: Apptainer, options: tuple[str, ...]) -> None:
        self.options = options
        self._runtime = runtime

    def start(self, base: Path, layer: Path | None = None, around_layer: Path | None = None) -> str:
        """The image that the runtime really ran: a temporary folder, where it had to unpack `base`."""
        binds = [f"/{name}" for name in _LENT_BY_HOST if os.path.isdir(f"/{name}") and not os.path.islink(f"/{name}")]
        binds += [f"{around_layer}:/opt"] if around_layer else []
        binds += [f"{layer}:/opt/layer:image-src=/,ro"] if layer else []
        argv: process.Argv = [
            *(str(self._runtime.program), "--silent", "exec", *self.options, *apptainer.ISOLATION),
            *(f"--bind={bind}" for bind in binds),
            *(str(base), "/bin/sh", "-c", _REPORT, "/opt/layer/usr" if layer else "/usr"),
        ]
        return process.run(argv, env=self._runtime.environment(), timeout=_TIMEOUT).text.strip()

    def mounts(self, base: Path, *layer_and_folder: Path) -> bool:
        try:
            return os.path.basename(self.start(base, *layer_and_folder)) == base.name
        except ToolError:
            return False


def _first_that_starts(runtime: Apptainer, root: Path) -> _Trial:
    if (plain := _Trial(runtime, ())).mounts(root):
        return plain
    unprivileged = _Trial(runtime, ("--userns",))
    unprivileged.start(root)
    return unprivileged


def _empty_root(root: Path) -> Path:
    for name in ("dev", "etc", "layer", "opt/layer", "proc", "sys", "tmp"):
        (root / name).mkdir(parents=True)
    for name in _LENT_BY_HOST:
        if os.path.islink(f"/{name}"):
            (root / name).symlink_to(os.readlink(f"/{name}"))
        else:
            (root / name).mkdir()
    return root


def _pack(mksquashfs: Path, root: Path, compression: str) -> tuple[Path, Path] | None:
    """As a base and as a layer. None if mksquashfs lacks that compression."""
    base, layer = root.with_name(f"{compression}.sif"), root.with_name(f"{compression}.layer")
    try:
        squashfs.pack_folder(mksquashfs, root, base, compression, offset=sif_format.DATA_OFFSET)
        squashfs.pack_folder(mksquashfs, root, layer, compression)
    except ToolError:
        return None
    sif_format.write_header(base, platform.machine())
    return base, layer


def _key(runtime: Apptainer) -> str:
    files = [(str(file), identity(file.stat())) for file in (runtime.program, *runtime.settings_files)]
    machine = [platform.release(), os.geteuid(), can_open_fuse(), apptainer.default_prefix().exists()]
    return json.dumps([__version__, files, machine])
