"""Turns each kind of image source into a SIF in the store."""

from __future__ import annotations

import re
from collections.abc import Callable

from runpack.base.errors import RunpackError
from runpack.credentials.names import without_credentials
from runpack.freeze.image.bases import definition, dockerfile, files, registry
from runpack.freeze.image.source import Base, ImageRequest

_Maker = Callable[[ImageRequest], Base]
_KINDS: tuple[tuple[str, _Maker], ...] = (
    (r"(docker|oras)://.*", registry.pull),
    (r"docker-daemon:.*", dockerfile.from_engine),
    (r"(docker|oci)-archive:.*", files.archive),
    (r".*\.sif", files.sif),
    (r".*\.def|(.*/)?(singularity|apptainer)(\.[\w.-]+)?", definition.build),
    (r".*\.(sqsh|sqfs|squashfs)", files.enroot),
    (r".*\.(tar|tar\.gz|tgz)", files.archive),
    (r".*(docker|container)file[^/]*", dockerfile.build),
)


def make(request: ImageRequest) -> Base:
    maker = _maker(request)
    if (request.wanted.args or request.wanted.context) and maker not in (definition.build, dockerfile.build):
        raise RunpackError("image: args and context are only for a Dockerfile or a definition file", "Remove them.")
    return maker(request)


def _maker(request: ImageRequest) -> _Maker:
    source = request.source
    if "://" not in source and request.path(source).is_dir():
        return files.folder
    is_url = re.match(r"\w+://", source)
    for pattern, maker in _KINDS[:1] if is_url else _KINDS:
        if re.fullmatch(pattern, source, re.IGNORECASE | re.DOTALL):
            return maker
    raise RunpackError(
        f'cannot use the image "{without_credentials(source)}"',
        "Give host (the active environment), docker://REF, docker-daemon://REF, oras://REF, a Dockerfile, a sandbox, "
        "a .sif, .def, .sqsh or .tar file, or a run. For anything else: apptainer build image.sif SOURCE",
    )
