"""The image source FILE.sif: an existing image, frozen by its content."""

from __future__ import annotations

import os
from pathlib import Path

from runpack import __version__
from runpack.bundle.blob import Blob
from runpack.bundle.image import Image
from runpack.errors import RunpackError, ToolError
from runpack.files import chunks, identity
from runpack.image import inventory, sif_format
from runpack.image.inventory import Inventory
from runpack.image.source import FrozenImage, Request


def accepts(source: str) -> bool:
    return source.lower().endswith(".sif") and "://" not in source


def freeze(request: Request) -> FrozenImage:
    file = request.base_dir / os.path.expanduser(os.path.expandvars(request.source))
    if not (file.is_file() and os.access(file, os.R_OK)):
        raise RunpackError(f"the image {file} is not a file that you can read", "Check the path of the image.")
    sif_format.check(file)
    base, facts = _recall(file, request) or _copy_and_inspect(file, request)
    image = Image(
        source=request.source,
        architecture=facts.architecture,
        base=base,
        python=os.path.normpath(facts.executable),
        python_version=facts.version,
        programs=facts.programs,
        packages=facts.packages,
        torch=facts.torch,
        has_verbs=facts.has_verbs,
    )
    return FrozenImage(image, facts.requirements(), facts.conda_list())


def _key(file: Path) -> str:
    return f"{__version__} {identity(file.stat())}"


def _recall(file: Path, request: Request) -> tuple[Blob, Inventory] | None:
    memo = request.store.recall("sif", _key(file))
    if memo and request.store.has(base := Blob.model_validate(memo["base"])):
        return base, Inventory.model_validate(memo["inventory"])
    return None


def _copy_and_inspect(file: Path, request: Request) -> tuple[Blob, Inventory]:
    key = _key(file)
    facts = _inspect(file, request)  # first, so that a refused image takes no room in the store
    with (
        request.reporter.task(f"Freezing {file.name}", file.stat().st_size) as advance,
        file.open("rb") as stream,
    ):
        base = request.store.add_chunks(chunks(stream, advance))
    if _key(file) != key:
        raise RunpackError(f"{file} changed while it was being frozen", "Build again when it is complete.")
    request.store.remember("sif", key, {"base": base.model_dump(), "inventory": facts.model_dump()})
    return base, facts


def _inspect(file: Path, request: Request) -> Inventory:
    runtime = request.runtime
    isolation = ["--cleanenv", "--no-home", "--no-mount", "tmp,cwd", "--pwd", "/"]
    enter = [str(runtime.program), "exec", *runtime.exec_options, *isolation, str(file.absolute())]
    hint = f"Check that the image starts on this machine: {runtime.program.name} exec {file} python3 -V"
    for python in ("python", "python3"):
        try:
            if facts := inventory.take([*enter, python], runtime.environment(), hint):
                return facts
        except ToolError as error:
            if "executable file not found" not in error.output:
                raise
    raise RunpackError(
        f"the image {file} has no Python 3.7 or newer on its PATH",
        "runpack starts each task with the image's own Python. Add python3 to the image, or to its PATH.",
    )
