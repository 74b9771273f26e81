"""A reference to stored bytes."""

from __future__ import annotations

import hashlib
from pathlib import Path

from pydantic import NonNegativeInt

from runpack.base.files import sha256_of
from runpack.base.model import Model, Sha256
from runpack.base.report import Advance


class Blob(Model):
    sha256: Sha256
    size: NonNegativeInt

    @classmethod
    def of(cls, content: bytes) -> Blob:
        return cls(sha256=hashlib.sha256(content).hexdigest(), size=len(content))

    @classmethod
    def of_file(cls, file: Path, advance: Advance | None = None) -> Blob:
        return cls(sha256=sha256_of(file, advance), size=file.stat().st_size)

    @property
    def member(self) -> str:
        """Its name in a bundle, and below a store."""
        return f"blobs/sha256/{self.sha256}"
