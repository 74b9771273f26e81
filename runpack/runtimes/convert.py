"""Puts an image into the store in a form that a runtime can mount. Each blob is converted once."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from runpack.base.report import Reporter, human_size
from runpack.bundle import readers, sif_format
from runpack.bundle.blob import Blob
from runpack.bundle.image import Image
from runpack.bundle.store import Store
from runpack.runtimes import copies, squashfs
from runpack.runtimes.apptainer import Apptainer
from runpack.runtimes.forms import FORM_NAMES, Form, converted


def convert(
    image: Image, forms: Mapping[str, Form], store: Store, runtime: Apptainer | None, who: str, reporter: Reporter
) -> None:
    """`who` names the runtime that needs it."""
    blobs = [blob for blob in image.blobs if blob.sha256 in forms]
    targets = {blob: store.root / converted(blob.sha256, forms[blob.sha256]) for blob in blobs}
    shown_to = {blob: readers.by_mode(store.path(blob)) for blob in blobs}
    # A .pyc file is valid only while its source keeps its mtime.
    missing = {
        blob: target
        for blob, target in targets.items()
        if not copies.reuse(store, target, shown_to[blob], keep_mtimes=forms[blob.sha256] == "folder")
    }
    if not missing:
        return
    into = " and ".join(sorted({FORM_NAMES[forms[blob.sha256]] for blob in missing}))
    size = sum(blob.size for blob in missing)
    reporter.note(
        f"{who} cannot mount this image here. Converting {human_size(size)} of it, once, "
        f"into {into} in {store.root / 'converted'}."
    )
    with reporter.task("Converting the image", size) as advance:
        for blob, target in missing.items():
            with store.scratch() as scratch:
                if forms[blob.sha256] == "squashfs":
                    result = _without_header(store.path(blob), scratch / "squashfs")
                else:
                    result = unpack(image, blob, store, runtime, scratch / "folder")
                if forms[blob.sha256] == "gzip":
                    result = _pack_as_gzip(result, image.architecture if blob == image.base else None, runtime)
                copies.put(store, result, target, shown_to[blob], keep_mtimes=result.is_dir())
            advance(blob.size)


def give_to_group(blob: Blob, form: Form | None, store: Store, group: int) -> None:
    """Make the user's file of a blob belong to `group`, whose members get no right to it by that."""
    file = store.root / converted(blob.sha256, form) if form else store.path(blob)
    if file.stat().st_uid != os.geteuid():
        return
    if readers.by_mode(file).group is not None:
        readers.narrow(file, readers.NOBODY)
    os.chown(file, -1, group)
    if form:
        copies.renew_and_seal(store, file, keep_mtimes=form == "folder")
    else:
        store.seal(file, blob.sha256)


def unpack(image: Image, blob: Blob, store: Store, runtime: Apptainer | None, folder: Path) -> Path:
    offset = sif_format.require_root(store.path(blob)).offset if blob == image.base else 0
    squashfs.unpack(squashfs.find_tool("unsquashfs", runtime), store.path(blob), folder, offset=offset)
    return folder


def _without_header(sif: Path, file: Path) -> Path:
    with sif.open("rb") as source, file.open("wb") as target:
        source.seek(sif_format.require_root(sif).offset)
        shutil.copyfileobj(source, target)
    return file


def _pack_as_gzip(folder: Path, sif_architecture: str | None, runtime: Apptainer | None) -> Path:
    file, offset = folder.with_name("gzip"), sif_format.DATA_OFFSET if sif_architecture else 0
    squashfs.pack_folder(squashfs.find_tool("mksquashfs", runtime), folder, file, "gzip", offset=offset)
    if sif_architecture:
        sif_format.write_header(file, sif_architecture)
    return file
