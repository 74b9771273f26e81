"""A reference to stored bytes."""

from __future__ import annotations

import hashlib

from pydantic import NonNegativeInt

from runpack.model import Model, Sha256


class Blob(Model):
    sha256: Sha256
    size: NonNegativeInt

    @classmethod
    def of(cls, content: bytes) -> Blob:
        return cls(sha256=hashlib.sha256(content).hexdigest(), size=len(content))

    @property
    def member(self) -> str:
        """Its name in a bundle, and below a store."""
        return f"blobs/sha256/{self.sha256}"
