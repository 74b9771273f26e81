"""manifest.json: what a bundle holds. It has no clock time, so its hash can be the bundle's id."""

from __future__ import annotations

import json
import re

import pydantic

from runpack.bundle.blob import Blob
from runpack.bundle.code import CodeRoot
from runpack.bundle.image import Image
from runpack.bundle.paths import FrozenFile, HostPath
from runpack.errors import DamagedError, RunpackError
from runpack.model import Model, ModelT

FORMAT = 1
MANIFEST = "manifest.json"
RECIPE = "recipe.json"
WRITTEN_RECIPE = "recipe.yaml"
REQUIREMENTS = "requirements.txt"
CONDA_LIST = "conda-list.txt"
README = "README.txt"


class Manifest(Model):
    format: int = FORMAT
    name: str
    image: Image
    code: tuple[CodeRoot, ...]
    files: tuple[FrozenFile, ...] = ()
    paths: tuple[HostPath, ...] = ()
    members: dict[str, Blob]  # every member but the manifest, in the order of the tar

    @pydantic.model_validator(mode="after")
    def _lists_every_member(self) -> Manifest:
        for name, blob in self.members.items():
            if name != blob.member and not re.fullmatch(r"\w[\w.-]*", name):
                raise ValueError(f"{name!r} is not the name of a member")
        code = [blob for root in self.code for blob in root.blobs]
        for blob in (*self.image.blobs, *code, *(file.blob for file in self.files)):
            if self.members.get(blob.member) != blob:
                raise ValueError(f"{blob.member} is used but not listed")
        if RECIPE not in self.members:
            raise ValueError(f"{RECIPE} is not listed")
        return self


def parse_saved(schema: type[ModelT], content: bytes, label: str) -> ModelT:
    """Read a JSON file that runpack wrote, which may come from a later release or from anyone."""
    try:
        data = json.loads(content)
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
