"""Freezes an image: the active environment, or a base with what the recipe puts on top of it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runpack import apptainer
from runpack.apptainer import Apptainer
from runpack.bundle.image import Image, Layer
from runpack.bundle.store import Store
from runpack.image import bases, host, overlay, requirements, sif_format
from runpack.image.inside import Inside
from runpack.image.source import Base, FrozenImage, Request
from runpack.recipe.image_source import ImageSource
from runpack.report import Reporter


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
    request = Request(wanted, base_dir, tuple(code_roots), store, runtime, reporter)
    if host.accepts(wanted.source):
        return host.freeze(request)
    return _freeze_on_base(replace(request, runtime=apptainer.best_for_building(runtime)))


def _freeze_on_base(request: Request) -> FrozenImage:
    wanted = request.wanted
    # Their paths are checked before the slow part.
    overlay_file = request.file(wanted.overlay, "overlay") if wanted.overlay else None
    requirements_file = request.file(wanted.requirements, "requirements file") if wanted.requirements else None

    base = bases.make(request)
    blob = overlay.merge(request, base.blob, overlay_file) if overlay_file else base.blob
    inside = Inside(request, blob, _garbled_variables(request, base))
    if wanted.activate:
        inside = inside.activated(wanted.activate)
    facts = of_base = inside.inventory()
    layers: tuple[Layer, ...] = ()
    if requirements_file:
        layer, inside, facts = requirements.add(inside, of_base, requirements_file)
        layers = (layer,)

    root = sif_format.find_root(request.store.path(inside.base))
    image = Image(
        source=request.source,
        resolved=base.resolved,
        architecture=facts.architecture,
        base=inside.base,
        base_compression=root.compression if root else None,
        layers=layers,
        python=os.path.normpath(facts.executable),
        python_version=facts.version,
        env=dict(inside.env),
        programs=facts.programs,
        packages=facts.packages,
        torch=facts.torch,
        has_verbs=of_base.has_verbs,
    )
    return FrozenImage(image, facts.requirements(), of_base.conda_list())


def _garbled_variables(request: Request, base: Base) -> dict[str, str]:
    """Apptainer writes ENV as a script, and escapes these characters once too often. So the job sets them again."""
    variables = sif_format.oci_variables(request.store.path(base.blob)) if base.is_converted else {}
    return {name: value for name, value in variables.items() if set(value) & set('\\"$`')}
