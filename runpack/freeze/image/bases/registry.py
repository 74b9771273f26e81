"""Images in a registry. A tag is first resolved to a digest, and that is what is pulled, recorded and cached."""

from __future__ import annotations

import re

from runpack.base.errors import RunpackError
from runpack.base.regex import Regex
from runpack.base.report import Reporter
from runpack.credentials.names import without_credentials
from runpack.freeze.image.bases import builder, mirrors, registry_api
from runpack.freeze.image.bases.pinned import Pinned
from runpack.freeze.image.bases.repository import HUB, HUB_API, Repository
from runpack.freeze.image.source import Base, ImageRequest

_REFERENCE = Regex(
    r"(?:(?P<host>localhost|[\w.-]+:\d+|[\w-]+(?:\.[\w-]+)+)/)?(?P<name>[a-z0-9][a-z0-9._/-]*)"
    rf"(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>{registry_api.DIGEST}))?",
    re.ASCII,
)


def pull(request: ImageRequest) -> Base:
    scheme, _, reference = request.source.partition("://")
    pinned = resolve(scheme.lower(), reference, request.reporter)
    source = f"{scheme.lower()}://{pinned}"
    blob = request.once("base", source, lambda: builder.build(request, source, [pinned]))
    return Base(blob, source, is_converted=source.startswith("docker"))


def resolve(scheme: str, reference: str, reporter: Reporter) -> Pinned:
    """Pin a reference to a digest. One that has a digest already needs no network."""
    if not (parts := _REFERENCE.fullmatch(reference)):
        shown = without_credentials(f"{scheme}://{reference}")
        hint = "Write [HOST/]NAME[:TAG][@sha256:DIGEST], with the name in lower case and no login."
        raise RunpackError(f'"{shown}" is not the name of an image in a registry', hint)
    host = parts["host"] or HUB
    name = f"library/{parts['name']}" if host in (HUB, HUB_API) and "/" not in parts["name"] else parts["name"]
    repository = Repository(host, name)
    try:
        mirror = mirrors.find(repository) if scheme == "docker" else None  # Apptainer has none for oras
    except RunpackError as error:
        mirror = None
        reporter.warn(error.message)
    if parts["digest"]:
        return Pinned(repository, parts["digest"], mirror)

    places = [repository]
    if mirror:
        places.insert(0 if mirror.knows_tags else 1, mirror.repository)
    failures = []
    for place in places:
        try:
            answer = registry_api.look_up(place, parts["tag"] or "latest")
            return Pinned(repository, answer.digest, mirror, answer.is_plain_http and place is repository)
        except RunpackError as error:
            failures.append(error)
    if not mirror:
        raise failures[0]
    note = f"{mirror.file} makes {mirror.repository.host} a mirror of {host}."
    raise RunpackError("; ".join(failure.message for failure in failures), f"{note} {failures[0].hint}")
