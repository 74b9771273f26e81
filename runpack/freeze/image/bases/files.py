"""Images that lie on disk: a SIF, a sandbox, an archive, or enroot's SquashFS."""

from __future__ import annotations

import gzip
import os
import re
import shlex
import shutil
import tarfile
import zlib
from collections.abc import Callable
from pathlib import Path

from runpack.base import process
from runpack.base.errors import RunpackError
from runpack.base.files import chunks, is_within
from runpack.bundle import sif_format
from runpack.bundle.blob import Blob
from runpack.freeze.image.bases import builder, oci_layout
from runpack.freeze.image.source import Base, ImageRequest
from runpack.freeze.image.stat_cache import digest_of_tree
from runpack.runtimes import squashfs


def sif(request: ImageRequest) -> Base:
    file = request.file(request.source)
    sif_format.check(file)

    def copy() -> Blob:
        with request.reporter.task(f"Freezing {file.name}", file.stat().st_size) as advance, file.open("rb") as stream:
            return request.store.add_chunks(chunks(stream, advance))

    return Base(_once_while_unchanged(request, file, copy))


def folder(request: ImageRequest) -> Base:
    root = request.path(request.source)
    if (root / "oci-layout").exists():
        blob = _once_while_unchanged(request, root, lambda: _build_through_link(request, "oci", root))
        return Base(blob, is_converted=True)
    if not (root / ".singularity.d").is_dir():
        raise RunpackError(
            f"the image {root} is a folder, but neither an Apptainer sandbox nor an OCI layout",
            "If it holds a Dockerfile or a definition file, name that file.",
        )

    def pack() -> Blob:
        with request.reporter.task(f"Packing {root.name}"):
            return builder.pack(request, root)

    return Base(_once_while_unchanged(request, root, pack))


def archive(request: ImageRequest) -> Base:
    file = request.file(re.sub(r"^\w+-archive:(//)?", "", request.source))

    def convert() -> Blob:
        with builder.workshop() as workshop:
            try:
                plain = _gunzip(file, workshop / "image.tar") if file.suffix in (".gz", ".tgz") else file
                with tarfile.open(plain, "r:") as tar:
                    names = set(map(os.path.normpath, tar.getnames()))
            except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise RunpackError(f"{file} is not a whole tar file: {error}", "Copy or save it again.") from None
            if "manifest.json" in names:
                if "oci-layout" not in names and oci_layout.write(plain, workshop / "layout"):
                    return _build_through_link(request, "oci", workshop / "layout", plain.name)
                return _build_through_link(request, "docker-archive", plain)
            if "oci-layout" not in names:
                raise RunpackError(f"{file} is not a Docker or OCI archive", "Make one with: docker save IMAGE -o FILE")
            (layout := workshop / "layout").mkdir()  # Apptainer's own unpacking refuses the member "./"
            process.run(["tar", "--extract", "--no-same-owner", "--file", plain, "--directory", layout])
            return _build_through_link(request, "oci", layout)

    return Base(_once_while_unchanged(request, file, convert), is_converted=True)


def enroot(request: ImageRequest) -> Base:
    file = request.file(request.source)

    def convert() -> Blob:
        with builder.workshop() as workshop:
            root = workshop / "root"
            with request.reporter.task(f"Unpacking {file.name}"):
                squashfs.unpack(squashfs.find_tool("unsquashfs", request.runtime), file, root)
            _carry_variables_over(root)
            return builder.build(request, root)

    return Base(_once_while_unchanged(request, file, convert))


def _once_while_unchanged(request: ImageRequest, path: Path, make: Callable[[], Blob]) -> Blob:
    before = digest_of_tree(path, follow_links=False)

    def make_and_check() -> Blob:
        blob = make()
        if digest_of_tree(path, follow_links=False) != before:
            raise RunpackError(f"{path} changed while it was being frozen", "Build again when it is complete.")
        return blob

    return request.once("base", [str(path.resolve()), before], make_and_check)


def _build_through_link(request: ImageRequest, transport: str, path: Path, name: str = "") -> Blob:
    """Build from a link to the file, as Apptainer would take a colon in its path for the start of a tag."""
    with builder.workshop() as workshop:
        (link := workshop / "image").symlink_to(path)
        hint = f"Check that {name or path.name} holds one whole image."
        return builder.build(request, f"{transport}:{link}", hint=hint)


def _gunzip(file: Path, target: Path) -> Path:
    with gzip.open(file) as packed, target.open("wb") as plain:
        shutil.copyfileobj(packed, plain)
    return target


def _carry_variables_over(root: Path) -> None:
    """Give Apptainer the image's ENV, which enroot keeps in /etc/environment, where Apptainer does not look."""
    source, script = root / "etc/environment", root / ".singularity.d/env/10-enroot.sh"
    # A symlink in the image could lead to a file of the host.
    if source.is_file() and all(is_within(path.resolve(), root.resolve()) for path in (source, script)):
        variables = re.findall(r"""^([A-Za-z_]\w*)=(["']?)(.*)\2$""", os.fsdecode(source.read_bytes()), re.MULTILINE)
        script.parent.mkdir(parents=True, exist_ok=True)
        script.write_bytes(os.fsencode("".join(f"export {name}={shlex.quote(text)}\n" for name, _, text in variables)))
