"""Freezes a base image with what the recipe puts on top of it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from runpack.bundle import sif_format
from runpack.bundle.image import Image, Layer
from runpack.freeze.image import bases, overlay, requirements
from runpack.freeze.image.inside import Inside
from runpack.freeze.image.source import Base, FrozenImage, ImageRequest


def freeze(request: ImageRequest) -> FrozenImage:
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
        own_folders=of_base.own_folders,
    )
    local = [overlay_file, None if "://" in request.source else request.path(request.source)]
    permissions = _permissions(path for path in local if path and path.exists())
    return FrozenImage(image, facts.requirements(), of_base.conda_list(), permissions=permissions)


def _permissions(sources: Iterable[Path]) -> int:
    bits = 0o444
    for source in sources:
        mode = source.stat().st_mode
        bits &= (mode & 0o111) << 2 if source.is_dir() else mode
    return bits | 0o400


def _garbled_variables(request: ImageRequest, base: Base) -> dict[str, str]:
    """The variables that the job must set again, as Apptainer escapes some characters of ENV once too often."""
    variables = sif_format.oci_variables(request.store.path(base.blob)) if base.is_converted else {}
    return {name: value for name, value in variables.items() if set(value) & set('\\"$`')}
