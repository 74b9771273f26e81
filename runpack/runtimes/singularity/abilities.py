"""Finds out what an Apptainer or Singularity can do here, by trying it on tiny images.

Its version tells little: the same release mounts through the kernel, through FUSE or not at all.
"""

from __future__ import annotations

import contextlib
import json
import os
import platform
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from runpack import __version__
from runpack.base import process
from runpack.base.errors import RunpackError, ToolError
from runpack.base.files import identity
from runpack.base.model import Model
from runpack.base.regex import Regex
from runpack.bundle import sif_format
from runpack.bundle.store import Store
from runpack.runtimes import apptainer, squashfs
from runpack.runtimes.apptainer import Apptainer
from runpack.runtimes.singularity.settings import Settings

SPLITS_BIND = Regex(r"[,:\n]")

_COMPRESSIONS = ("zstd", "gzip")
_LENT_BY_HOST = ("bin", "lib", "lib64", "usr")  # a shell, so that the images can be empty
_REPORT = """test -d "$0" && echo "$SINGULARITY_CONTAINER" || exit
while read -r line; do echo "$line"; done </proc/self/mounts; true"""
_ON_LOOP_DEVICE = Regex(r"^/dev/loop\d+ /opt/layer ", re.MULTILINE)
_BY_POLICY = Regex(r"configuration disallows|prohibited by|not in an allowed|not owned by required")
_THROUGH_FUSE = Regex(r"^\S+ /opt/layer fuse", re.MULTILINE)
_TIMEOUT = 120


class Abilities(Model):
    """As it is made here, it describes a recent runtime that nobody has asked."""

    version: str = "unknown"
    settings_file: str = ""
    has_mount_option: bool | None = None
    skips_binds: bool = True  # --no-mount takes the target of a `bind path`
    problem: str | None = None  # why it starts no container; all that follows is then a guess
    options: tuple[str, ...] = ()
    # What it mounts, without unpacking at each start: SIF files by their compression, or a bare zstd "squashfs".
    bases: tuple[str, ...] = (*_COMPRESSIONS, "squashfs")
    layers: tuple[str, ...] = _COMPRESSIONS
    nests: bool = True  # Singularity mounts layers before folders, so a folder hides the layers inside it
    takes_loop_devices: bool = False  # one for each image of each container
    has_bare_helpers: bool = False  # it mounts through FUSE programs that job/plan/shield.sh cannot wrap
    unsquashfs: str | None = None  # its path, where a folder would serve in place of a layer and be faster

    @property
    def settings(self) -> Settings:
        return Settings.read(self.settings_file)

    @property
    def is_forbidden(self) -> bool:
        """Whether its problem is the site's policy, which a compute node has too."""
        if not self.problem:
            return False
        needs_folder = "fuse" in self.problem.lower()
        return bool(_BY_POLICY.search(self.problem)) or (needs_folder and self.settings.is_set("allow container dir"))


def recall_or_probe(runtime: Apptainer, store: Store, *, remember: bool) -> Abilities:
    """Unless it is to `remember`, it writes nothing to the store."""
    key = _key(runtime, store)
    if memo := store.recall("abilities", key):
        known = Abilities.model_validate(memo["abilities"])
        if known.settings.values == memo["settings"]:
            return known
    found = probe(runtime, store if remember else None)
    if remember and not found.problem:
        store.remember("abilities", key, {"abilities": found.model_dump(), "settings": found.settings.values})
    return found


def assume(runtime: Apptainer) -> Abilities:
    """What can be told without starting a container."""
    version, usage, file = runtime.version(), runtime.usage("exec"), runtime.settings_file()
    is_apptainer = version.startswith("apptainer")
    is_setuid = any(runtime.prefix.glob("lib*/**/singularity/bin/starter-suid")) if not is_apptainer else False
    return Abilities(
        version=version,
        settings_file=file,
        has_mount_option=" --mount " in usage,
        skips_binds="absolute destination path" in " ".join(usage.split()),
        options=runtime.exec_options,
        nests=is_apptainer,
        takes_loop_devices=is_setuid,
    )


def probe(runtime: Apptainer, store: Store | None) -> Abilities:
    """The trial's images lie in `store`, since what a runtime can and may mount depends on the place."""
    assumed = assume(runtime)
    with _trial_folder(store) as folder:
        if all(assumed.settings.against_own(kind, folder) for kind in ("dir", "sif", "squashfs")):
            return assumed
        try:
            return assumed.model_copy(update=_Trial(runtime, folder, assumed.settings).findings())
        except ToolError as error:
            return assumed.model_copy(update={"problem": error.message})


def can_open_fuse() -> bool:
    return os.access("/dev/fuse", os.R_OK | os.W_OK)


class _Trial:
    def __init__(self, runtime: Apptainer, folder: Path, settings: Settings) -> None:
        self._runtime, self._options = runtime, tuple[str, ...]()
        self._root = _empty_root(folder / "root")
        self._sifs: dict[str, Path] = {}  # by compression
        self._layers: dict[str, Path] = {}
        with contextlib.suppress(RunpackError):  # without the tool, nothing could be converted either
            mksquashfs = squashfs.find_tool("mksquashfs", runtime)
            for compression in _COMPRESSIONS:
                with contextlib.suppress(ToolError):  # it lacks that one
                    self._sifs[compression], self._layers[compression] = _pack(mksquashfs, self._root, compression)
        if (group := settings.own_group()) is not None:
            for image in folder.iterdir():
                os.chown(image, -1, group)
        self._carriers = [
            *([] if settings.is_set("allow container dir") else [self._root]),
            *(() if settings.is_set("allow container sif") else self._sifs.values()),
            *self._layers.values(),
        ]

    def findings(self) -> dict[str, object]:
        """Fields of Abilities. Raises ToolError if no container starts."""
        if not self._carriers:
            return {}
        carrier = self._first_that_starts()
        if not self._layers:
            return {"options": self._options}
        bases = [name for name, file in self._sifs.items() if self._mounts(file)]
        if not bases and "zstd" in self._layers and self._mounts(self._layers["zstd"]):
            bases = ["squashfs"]
        layers = {name: table for name, file in self._layers.items() if (table := self._mounts(carrier, file))}
        nests = any(self._mounts(carrier, self._layers[name], self._root) for name in list(layers)[:1])
        has_fuse = any(map(_THROUGH_FUSE.search, layers.values()))
        return {
            "options": self._options,
            "bases": tuple(bases),
            "layers": tuple(layers),
            "nests": nests,
            "takes_loop_devices": any(map(_ON_LOOP_DEVICE.search, layers.values())),
            "has_bare_helpers": has_fuse and not self._takes_wrappers(),
            "unsquashfs": self._unsquashfs() if has_fuse and nests else None,
        }

    def _unsquashfs(self) -> str | None:
        with contextlib.suppress(RunpackError):
            return str(squashfs.find_tool("unsquashfs", self._runtime))
        return None

    def _takes_wrappers(self) -> bool:
        told = process.run([self._runtime.program, "buildcfg"], env=self._runtime.environment(), check=False).text
        return "APPTAINER_SUID_INSTALL=0" in told

    def _first_that_starts(self) -> Path:
        """A base on which to try the layers."""
        errors = []
        for self._options in ((), ("--userns",)):
            for base in self._carriers:
                try:
                    self._start(base)
                    return base
                except ToolError as error:
                    errors.append(error)
        raise next((error for error in errors if _BY_POLICY.search(error.message)), errors[-len(self._carriers)])

    def _start(self, base: Path, layer: Path | None = None, around_layer: Path | None = None) -> str:
        """The image that the runtime really ran, a temporary folder where it had to unpack `base`; then the mounts."""
        binds = [f"/{name}" for name in _LENT_BY_HOST if os.path.isdir(f"/{name}") and not os.path.islink(f"/{name}")]
        binds += [f"{around_layer}:/opt"] if around_layer else []
        binds += [f"{layer}:/opt/layer:image-src=/,ro"] if layer else []
        argv: process.Argv = [
            *(str(self._runtime.program), "--silent", "exec", *self._options, *apptainer.ISOLATION),
            "--contain",  # or a `bind path = /opt` would spoil the trial
            *(f"--bind={bind}" for bind in binds),
            *(str(base), "/bin/sh", "-c", _REPORT, "/opt/layer/usr" if layer else "/usr"),
        ]
        return process.run(argv, env=self._runtime.environment(), timeout=_TIMEOUT).text

    def _mounts(self, base: Path, *layer_and_folder: Path) -> str | None:
        """The container's report, if all was mounted as it is."""
        try:
            report = self._start(base, *layer_and_folder)
        except ToolError:
            return None
        return report if os.path.basename(report.partition("\n")[0]) == base.name else None


@contextlib.contextmanager
def _trial_folder(store: Store | None) -> Iterator[Path]:
    if store and os.access(store.root, os.W_OK) and not SPLITS_BIND.search(str(store.root)):
        with store.scratch() as folder:
            yield folder
    else:
        with tempfile.TemporaryDirectory(prefix="runpack-probe-") as name:
            yield Path(name)


def _empty_root(root: Path) -> Path:
    for name in ("dev", "etc", "layer", "opt/layer", "proc", "sys", "tmp"):
        (root / name).mkdir(parents=True)
    for name in _LENT_BY_HOST:
        if os.path.islink(f"/{name}"):
            (root / name).symlink_to(os.readlink(f"/{name}"))
        else:
            (root / name).mkdir()
    return root


def _pack(mksquashfs: Path, root: Path, compression: str) -> tuple[Path, Path]:
    """As a base and as a layer."""
    base, layer = root.with_name(f"{compression}.sif"), root.with_name(f"{compression}.layer")
    squashfs.pack_folder(mksquashfs, root, base, compression, offset=sif_format.DATA_OFFSET)
    squashfs.pack_folder(mksquashfs, root, layer, compression)
    sif_format.write_header(base, platform.machine())
    return base, layer


def _key(runtime: Apptainer, store: Store) -> str:
    program = [str(runtime.program), identity(runtime.program.stat()), *map(os.getenv, apptainer.SETTINGS_VARIABLES)]
    user = [os.geteuid(), sorted(os.getgroups()), os.path.realpath(store.root)]
    machine = [platform.release(), can_open_fuse(), apptainer.default_prefix().exists()]
    return json.dumps([__version__, list(Abilities.model_fields), program, user, machine])
