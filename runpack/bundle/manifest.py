"""manifest.json: what a bundle holds. It has no clock time, so its hash can be the bundle's id."""

from __future__ import annotations

import json
import os
import re

import pydantic

from runpack.agent import layout
from runpack.base.errors import DamagedError, RunpackError
from runpack.base.files import is_within
from runpack.base.model import Model, ModelT
from runpack.bundle.blob import Blob
from runpack.bundle.code import CodeRoot, GitState
from runpack.bundle.image import Image
from runpack.bundle.path_kinds import kind_of
from runpack.bundle.paths import FrozenFile, HostPath

FORMAT = 1
MANIFEST = "manifest.json"
RECIPE = "recipe.json"
WRITTEN_RECIPE = "recipe.yaml"
REQUIREMENTS = "requirements.txt"
CONDA_LIST = "conda-list.txt"
README = "README.txt"
MAX_TEXT = 64 << 20  # bytes of the manifest, or of another member that is read into memory


class Manifest(Model):
    format: int = FORMAT
    name: str
    image: Image
    containers: dict[str, Image] = {}  # those that a launch script starts itself, by their paths or URIs
    code: tuple[CodeRoot, ...]
    files: tuple[FrozenFile, ...] = ()
    paths: tuple[HostPath, ...] = ()
    full_fingerprints: bool = False  # data is read in full, whatever its size
    shows_git: bool = False  # a run's copy of the code is a git work tree
    members: dict[str, Blob]  # every member but the manifest, in the order of the tar

    @property
    def blobs(self) -> list[Blob]:
        """Every blob that it refers to, the small ones first."""
        listings = [path.fingerprint.listing for path in self.paths if path.fingerprint]
        code = [blob for root in self.code for blob in root.blobs]
        return [*(file.blob for file in self.files), *listings, *code, *self.image_blobs]

    @property
    def image_blobs(self) -> list[Blob]:
        """Those that a thin bundle leaves in the store."""
        return [blob for image in (self.image, *self.containers.values()) for blob in image.blobs]

    def repositories_in_work(self, root: CodeRoot) -> dict[str, GitState]:
        """Those that a run sees, by their folders below the root. None has its top above the root."""
        own = {"": root.git} if root.git and not root.git.subfolder else {}
        return own | {nested.path: nested.git for nested in root.nested} if self.shows_git else {}

    @property
    def size(self) -> int:
        return sum(blob.size for blob in self.members.values())

    @property
    def declared_paths(self) -> dict[str, str]:
        """The inputs, outputs and mounts, by the names that templates know them by."""
        return {path.name: path.path for path in self.paths if kind_of(path).is_declared}

    @property
    def frozen_points(self) -> list[str]:
        """Where the bundle's own content is mounted."""
        groups = (self.image.layers, self.code, self.files)
        return [point for group in groups for part in group for point in part.mount_points]

    @pydantic.model_validator(mode="after")
    def _keeps_to_its_own_folders(self) -> Manifest:
        # A job unpacks each root by its name. One on top of another could write through the first one's links.
        for names in ([".files", *(root.name for root in self.code)], [path.name for path in self.paths]):
            if len(set(names)) < len(names):
                raise ValueError("two code roots or two paths have the same name")
        for point in (*self.frozen_points, *(point for path in self.paths for point in path.mount_points)):
            if point == "/" or is_within(point, layout.ROOT):
                raise ValueError(f"nothing can be mounted at {point}")
        if not all(root.mount_points for root in self.code):
            raise ValueError("a code root has no mount point")
        return self

    @pydantic.model_validator(mode="after")
    def _lists_every_member(self) -> Manifest:
        for name, blob in self.members.items():
            if name != blob.member and not re.fullmatch(r"\w[\w.-]*", name):
                raise ValueError(f"{name!r} is not the name of a member")
        for blob in self.blobs:
            if self.members.get(blob.member) != blob:
                raise ValueError(f"{blob.member} is used but not listed")
        if RECIPE not in self.members:
            raise ValueError(f"{RECIPE} is not listed")
        return self


def parse_saved(schema: type[ModelT], content: bytes, label: str) -> ModelT:
    """Read a JSON file that runpack wrote, which may come from a later release or from anyone."""
    try:
        data = json.loads(content)
        os.fsencode(json.dumps(data, ensure_ascii=False))  # fails on text that could reach no path or terminal
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise RunpackError(
                f"{label} has format {data['format']}, and this runpack reads format {FORMAT}",
                "Upgrade runpack to open it.",
            )
        return schema.model_validate(data)
    except pydantic.ValidationError as failure:
        error = failure.errors()[0]
        raise DamagedError(f"{label} is not valid: {'.'.join(map(str, error['loc']))}: {error['msg']}") from None
    except (ValueError, RecursionError):
        raise DamagedError(f"{label} is not valid JSON") from None
