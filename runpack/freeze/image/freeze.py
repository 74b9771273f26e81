"""Freezes an image, from the active environment or on a base."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runpack.base.report import Reporter
from runpack.bundle.store import Store
from runpack.freeze.image import host
from runpack.freeze.image.source import FrozenImage, ImageRequest, Project
from runpack.recipe.image_source import ImageSource
from runpack.runtimes import apptainer
from runpack.runtimes.apptainer import Apptainer


def freeze_image(
    wanted: ImageSource,
    *,
    base_dir: Path,
    code_roots: Sequence[Path],
    store: Store,
    runtime: Apptainer,
    reporter: Reporter,
    project: Project | None = None,
    missed: Sequence[str] = (),
) -> FrozenImage:
    """Put the image's blobs in the store. Work whose inputs have not changed is not done again.

    `missed` has programs and paths that earlier runs lacked. A host image takes those that it can, as `image.with`.
    """
    request = ImageRequest(
        wanted, base_dir, tuple(code_roots), store, runtime, reporter, project or Project(), tuple(missed)
    )
    if host.accepts(wanted.source):
        return host.freeze(request)
    from runpack.freeze.image import on_base  # most builds need none of its many imports

    return on_base.freeze(replace(request, runtime=apptainer.best_for_building(runtime)))
