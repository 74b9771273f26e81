"""Merges an overlay image into its base, so that running it needs no support for overlays."""

from __future__ import annotations

from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.files import identity
from runpack.bundle import sif_format
from runpack.bundle.blob import Blob
from runpack.freeze.image.bases import builder
from runpack.freeze.image.inside import Inside
from runpack.freeze.image.source import SCRIPTS, ImageRequest
from runpack.runtimes import squashfs

_COPY = "/.runpack-copy"


def merge(request: ImageRequest, base: Blob, file: Path) -> Blob:
    stamp = identity(file.stat())

    def make() -> Blob:
        with request.reporter.task(f"Merging {file.name} into the image"), builder.workshop() as folder:
            root = _copy_merged_view(request, base, file, folder)
            if identity(file.stat()) != stamp:
                raise RunpackError(
                    f"{file} changed while it was being frozen", "Build again when nothing writes to it."
                )
            return builder.pack(request, root)

    return request.once("overlay", [base.sha256, stamp], make)


def _copy_merged_view(request: ImageRequest, base: Blob, file: Path, folder: Path) -> Path:
    """Copy the base with its overlay applied. The runtime merges them, as it knows every mark of a deleted file."""
    (root := folder / "root").mkdir()
    (link := folder / "overlay").symlink_to(file)  # a name with no comma or colon
    inside = Inside(request, base, binds={_COPY: folder}, options=("--overlay", f"{link}:ro"))
    hint = "It must mount here with --overlay FILE:ro, so no job may be writing to it. ext3 needs setuid or fuse2fs."
    covered = inside.run("sh", "-c", (SCRIPTS / "copy_root.sh").read_text(), "copy", _COPY, hint=hint).text.split()

    # Those are the host's, such as /etc/passwd with this user in it. The base's own go in their place.
    own = [name[1:] for name in covered if (root / name[1:]).is_file()]
    for name in own:
        (root / name).unlink()
    if own:
        sif, unsquashfs = request.store.path(base), squashfs.find_tool("unsquashfs", request.runtime)
        squashfs.unpack(unsquashfs, sif, root, *own, offset=sif_format.require_root(sif).offset)
    return root
