"""What a manifest says about host paths: those that stay outside the bundle, and loose files taken into it."""

from __future__ import annotations

import posixpath
from typing import Annotated

from pydantic import Field

from runpack.base.model import AbsolutePath, FileName, Model
from runpack.bundle.blob import Blob
from runpack.bundle.fingerprint import Fingerprint
from runpack.bundle.path_kinds import ManifestKind, kind_of


class HostPath(Model):
    """A path that stays on the host, and how a container reaches it."""

    name: FileName  # for `--path NAME=...`
    kind: ManifestKind
    path: AbsolutePath  # as the program names it
    source: AbsolutePath  # what to mount: the real path, or for a prefix or missing path the real folder
    mount_points: Annotated[tuple[AbsolutePath, ...], Field(min_length=1)]
    required: bool = True  # if not, a run only warns when it is gone
    fingerprint: Fingerprint | None = None  # of what it held at build time
    private: bool = False  # it may hold a credential, so not even its hash is in a bundle or an archive
    left_out: tuple[str, ...] = ()  # of its fingerprints: paths inside it that are not its data

    @property
    def prefix(self) -> str | None:
        return posixpath.basename(self.path) if kind_of(self).is_prefix else None


class FrozenFile(Model):
    """A small config or script outside every code root. Each run gets a copy, mounted where it was."""

    blob: Blob
    mount_points: Annotated[tuple[AbsolutePath, ...], Field(min_length=1)]
    executable: bool = False
    modified: int | None = None  # nanoseconds since 1970
