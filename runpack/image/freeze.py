"""Hands an image source to the module that can freeze it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from runpack.apptainer import Apptainer
from runpack.bundle.store import Store
from runpack.errors import RunpackError
from runpack.image import host, sif
from runpack.image.source import FrozenImage, Request
from runpack.image.urls import without_credentials
from runpack.recipe.image_source import ImageSource
from runpack.report import Reporter

__all__ = ["FrozenImage", "freeze_image"]

_SOURCES: tuple[tuple[Callable[[str], bool], Callable[[Request], FrozenImage]], ...] = (
    (host.accepts, host.freeze),
    (sif.accepts, sif.freeze),
)


def freeze_image(
    wanted: ImageSource,
    *,
    base_dir: Path,
    code_roots: Sequence[Path],
    store: Store,
    runtime: Apptainer,
    reporter: Reporter,
) -> FrozenImage:
    """Put the image's blobs in the store. Work whose inputs have not changed is not done again."""
    source = wanted.source
    for accepts, freeze in _SOURCES:
        if accepts(source):
            return freeze(Request(source, base_dir, tuple(code_roots), store, runtime, reporter))
    raise RunpackError(
        f'cannot use the image "{without_credentials(source)}"',
        'Give "host" (the active venv or conda environment) or a .sif file. '
        "To make one from another source: apptainer build image.sif SOURCE",
    )
