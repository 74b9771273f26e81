"""The base of every data type that runpack saves."""

from __future__ import annotations

import json
import posixpath
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def to_json(self, indent: int | None = 1) -> bytes:
        # The standard encoder, because it keeps file names that are not UTF-8. Read with json.loads.
        return json.dumps(self.model_dump(), indent=indent).encode() + b"\n"


ModelT = TypeVar("ModelT", bound=Model)


def _absolute(path: str) -> str:
    if not path.startswith("/") or path.startswith("//") or posixpath.normpath(path) != path or "\0" in path:
        raise ValueError("must be a normal absolute path")
    return path


def _one_component(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        raise ValueError("must be a file name, with no folder")
    return name


AbsolutePath = Annotated[str, AfterValidator(_absolute)]
FileName = Annotated[str, AfterValidator(_one_component)]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
