"""What a manifest says about the code."""

from __future__ import annotations

from runpack.bundle.blob import Blob
from runpack.model import AbsolutePath, FileName, Model


class GitState(Model):
    commit: str | None  # None before the first commit
    branch: str | None  # None on a detached HEAD
    remote: str | None  # without credentials
    dirty: bool
    unpushed: tuple[str, ...] = ()

    @property
    def blobs(self) -> tuple[Blob, ...]:
        return ()


class CodeRoot(Model):
    """A folder of source, unpacked into `work/<name>` of each run and mounted at each mount point."""

    name: FileName
    tar: Blob
    file_count: int
    mount_points: tuple[AbsolutePath, ...]  # the real path first
    git: GitState | None = None

    @property
    def blobs(self) -> tuple[Blob, ...]:
        return (self.tar, *(self.git.blobs if self.git else ()))
