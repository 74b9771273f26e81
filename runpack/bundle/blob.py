"""A reference to stored bytes."""

from __future__ import annotations

from pydantic import NonNegativeInt

from runpack.model import Model, Sha256


class Blob(Model):
    sha256: Sha256
    size: NonNegativeInt

    @property
    def member(self) -> str:
        """Its name in a bundle, and below a store."""
        return f"blobs/sha256/{self.sha256}"
