"""What a manifest says about the image."""

from __future__ import annotations

from runpack.base.model import AbsolutePath, Model
from runpack.bundle.blob import Blob

LAYER_MARKER = ".runpack-layer"


class Layer(Model):
    """A SquashFS file, mounted read-only at each of its mount points."""

    name: str
    blob: Blob
    mount_points: tuple[AbsolutePath, ...]
    marker: str  # the text of LAYER_MARKER at the layer's top, by which a job tells it from the live folder
    files: int = 0  # how many it holds; 0 where unknown


class Torch(Model):
    version: str
    cuda: str | None = None
    rocm: str | None = None
    gpu_architectures: tuple[str, ...] = ()  # such as sm_80; empty where unknown
    has_torchrun: bool = True  # old releases have only torch.distributed.launch


class Image(Model):
    source: str  # as the recipe named it
    resolved: str | None = None  # the digests that its tags stood for at build time
    architecture: str  # as `uname -m` prints it
    base: Blob  # a SIF
    base_compression: str | None = "zstd"  # as that of every layer; None where the SIF is not one plain SquashFS
    layers: tuple[Layer, ...] = ()
    python: AbsolutePath
    python_version: str
    env: dict[str, str] = {}  # set on top of the base's own variables
    programs: tuple[str, ...] = ()  # the names of the executables on the image's PATH
    packages: dict[str, str] = {}  # normalised name -> version
    torch: Torch | None = None
    has_verbs: bool = False
    own_folders: tuple[AbsolutePath, ...] = ()  # those at the top of the base that hold anything, such as /opt

    @property
    def blobs(self) -> tuple[Blob, ...]:
        return (self.base, *(layer.blob for layer in self.layers))
