"""What every image source is given, and what it hands back."""

from __future__ import annotations

import json
import os
import platform
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from runpack import __version__
from runpack.base import hostpath
from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.bundle.blob import Blob
from runpack.bundle.image import Image
from runpack.bundle.store import Store
from runpack.credentials.scanner import Scanner
from runpack.freeze.image.environment import ActiveEnvironment
from runpack.recipe.image_source import ImageSource
from runpack.runtimes.apptainer import Apptainer

SCRIPTS = Path(__file__).parent / "scripts"


@dataclass(frozen=True)
class Project:
    """What a host image must know of the run, to choose its software."""

    texts: Callable[[], Iterable[bytes]] = tuple  # the recipe, sources and settings, which may name programs
    data: tuple[Path, ...] = ()  # what a run uses as it is on the host, and so no layer may hide
    named: tuple[Path, ...] = ()  # the other paths that the recipe mentions
    scanner: Scanner = field(default_factory=lambda: Scanner({}))
    environment: ActiveEnvironment | None = None  # where the build has found it already


@dataclass(frozen=True)
class ImageRequest:
    """The image that a recipe asks for, and the means to make it."""

    wanted: ImageSource
    base_dir: Path  # where its relative paths start
    code_roots: tuple[Path, ...]
    store: Store
    runtime: Apptainer
    reporter: Reporter
    project: Project = field(default_factory=Project)
    missed: tuple[str, ...] = ()  # like `image.with`, but one that cannot be frozen is passed over

    @property
    def source(self) -> str:
        return self.wanted.source

    def path(self, text: str) -> Path:
        return hostpath.expand(text, self.base_dir, "image")

    def file(self, text: str, what: str = "image") -> Path:
        file = self.path(text)
        if not (file.is_file() and os.access(file, os.R_OK)):
            raise RunpackError(f"the {what} {file} is not a file that you can read", "Check its path.")
        return file

    def context(self, build_file: Path) -> Path:
        folder = self.path(self.wanted.context) if self.wanted.context else build_file.parent
        if not folder.is_dir():
            raise RunpackError(f"the image's context {folder} is not a folder", "Check its path.")
        return folder

    def once(self, topic: str, inputs: Any, make: Callable[[], Blob]) -> Blob:
        """The blob that `make` gave for the same inputs and CPU before, or else the one that it gives now."""
        # One digest or archive may hold an image for each CPU, and nodes with different ones may share a store.
        key = json.dumps([__version__, platform.machine(), inputs])
        memo = self.store.recall(topic, key)
        if not (memo and self.store.has(blob := Blob.model_validate(memo))):
            blob = make()
            self.store.remember(topic, key, blob.model_dump())
        return blob


class Base(NamedTuple):
    """A SIF in the store."""

    blob: Blob
    resolved: str | None = None
    is_converted: bool = False  # from a Docker or OCI image, with nothing added


@dataclass(frozen=True)
class FrozenImage:
    image: Image
    requirements: str  # as `pip freeze` would print it
    conda_list: str | None = None
    settings_files: tuple[Path, ...] = ()  # packed host files in which people leave credentials
    private: tuple[Path, ...] = ()  # empty in the layers; the owner's run mounts the real ones
    permissions: int = 0o444  # the read bits that all packed host files have
    prefixes: tuple[Path, ...] = ()  # the host's folders that are layers, beside the environment
    hollow: tuple[Path, ...] = ()  # folders that a layer leaves empty, but for the mount points of named paths
    loose_files: tuple[Path, ...] = ()  # programs and libraries that the bundle must freeze one by one

    def has_in_a_layer(self, path: Path) -> bool:
        points = [Path(point) for layer in self.image.layers for point in layer.mount_points]
        around = [folder for folder in (*self.hollow, *points) if is_within(path, folder)]
        return bool(around) and max(around, key=lambda folder: len(folder.parts)) not in self.hollow
