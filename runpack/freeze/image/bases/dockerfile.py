"""Images that the Docker engine has or builds. With no engine, a Dockerfile goes through a converter."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runpack.base import process
from runpack.base.errors import RunpackError, suggest
from runpack.base.regex import Regex
from runpack.bundle.blob import Blob
from runpack.freeze.image.bases import builder, oci_layout, without_engine
from runpack.freeze.image.source import Base, ImageRequest
from runpack.runtimes import engine

if TYPE_CHECKING:
    from docker import APIClient

_NEEDS_CONTEXT = Regex(r"^\s*(COPY|ADD)\b", re.IGNORECASE | re.MULTILINE)
_NEEDS_BUILDKIT = Regex(r"BuildKit|unknown (flag|instruction)", re.IGNORECASE)
_BUILDKIT_HINT = "If it needs BuildKit, run `docker build -t NAME .` and use the image docker-daemon://NAME."
_COLOUR = Regex(r"\x1b\[\d*m")


def from_engine(request: ImageRequest) -> Base:
    return _export(request, id_in_engine(re.sub(r"^[\w-]+:(//)?", "", request.source)))


def id_in_engine(name: str) -> str:
    with engine.failures(f"find the image {name}", "`docker images` lists those that it has."):
        return str(engine.connect().inspect_image(name)["Id"])  # type: ignore[no-untyped-call]


def build(request: ImageRequest) -> Base:
    file = request.file(request.source, "Dockerfile")
    text, context = file.read_text("utf-8-sig", "surrogateescape"), request.context(file)
    declared = [name for line in re.findall(r"(?im)^\s*ARG\s(.*)", text) for name in re.findall(r"(?<!\S)\w+", line)]
    for name in request.wanted.args:
        if name not in declared:  # Docker only warns, and builds with the default
            raise RunpackError(f"image: args: {file.name} has no ARG {name}", suggest(name, declared))
    if api := engine.find():
        return _export(request, _build_in_engine(request, api, file, text, context))
    return without_engine.build(request, file, text, context)


def _build_in_engine(request: ImageRequest, api: APIClient, file: Path, text: str, context: Path) -> str:
    """Build the image and return its id. The engine's own cache knows whether anything has changed."""
    source: dict[str, Any] = {"path": str(context), "dockerfile": str(file)}
    if not _NEEDS_CONTEXT.search(text):  # the folder may hold a data set
        source = {"fileobj": io.BytesIO(file.read_bytes())}
    output, image_id = "", None
    with request.reporter.task(f"Building {file.name} with Docker"), engine.failures(f"build {file}", _BUILDKIT_HINT):
        # On the host's network, as Apptainer builds, so that a proxy or an index on this machine is in reach.
        options: dict[str, Any] = {"buildargs": dict(request.wanted.args), "network_mode": "host"}
        for event in api.build(**source, **options, rm=True, forcerm=True, decode=True):
            output += _COLOUR.sub("", event.get("stream") or event.get("error", ""))
            if "error" in event:
                raise process.failure(f"Docker could not build {file}", output.splitlines(), _hint(output))
            image_id = event.get("aux", {}).get("ID", image_id)
    if not image_id:
        raise RunpackError(f"Docker built no image from {file}", "Check that it has a FROM line.")
    return str(image_id)


def _hint(output: str) -> str:
    if "no space left" in output.lower():
        return "Docker's own folder is full. Free some with `docker system prune`, or move it with data-root."
    return _BUILDKIT_HINT if _NEEDS_BUILDKIT.search(output) else "Fix the Dockerfile, and build again."


def _export(request: ImageRequest, image_id: str) -> Base:
    def make() -> Blob:
        with builder.workshop() as folder:
            archive = folder / "image.tar"
            with request.reporter.task("Taking the image from Docker"), archive.open("wb") as file:
                file.writelines(_saved(image_id))
            if not oci_layout.write(archive, folder / "layout"):
                return builder.build(request, f"docker-archive:{archive}")
            archive.unlink()  # temporary space is often short
            return builder.build(request, f"oci:{folder}/layout")

    return Base(request.once("base", image_id, make), image_id, is_converted=True)


def _saved(image_id: str) -> Iterator[bytes]:
    with engine.failures("save the image"):
        yield from engine.connect().get_image(image_id)
