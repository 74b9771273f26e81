"""Builds a definition file, and reads just enough of it to know when that must be done again."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.regex import Regex
from runpack.bundle.blob import Blob
from runpack.freeze.image.bases import builder, dockerfile, registry
from runpack.freeze.image.source import Base, ImageRequest
from runpack.freeze.image.stat_cache import digest_of_tree

_STAGE = Regex(r"^(?=bootstrap\s*:)", re.IGNORECASE | re.MULTILINE)
_SECTION = Regex(r"^[ \t]*%(\w+)(.*)\n?", re.MULTILINE)
_FIRST_WORD = Regex(r'\s*(?:"([^"]+)"|([^\s#]\S*))')
_FROM_REGISTRY = ("docker", "oras")
_FROM_DISK = ("localimage", "docker-archive", "oci-archive", "oci")


def build(request: ImageRequest) -> Base:
    file = request.file(request.source, "definition file")
    context, args = request.context(file), request.wanted.args
    if several := [name for name, value in args.items() if "\n" in value.strip()]:
        raise RunpackError(f"image: args: {several[0]} has several lines", "A definition file takes only one.")
    text = file.read_text("utf-8-sig", "surrogateescape")
    stages = [_filled(stage, args) for stage in _STAGE.split(text)]
    headers = [_header(stage) for stage in stages]
    pins = [
        registry.resolve(header["bootstrap"], _reference(header), request.reporter)
        for header in headers
        if header.get("bootstrap") in _FROM_REGISTRY
    ]

    def make() -> Blob:
        with builder.workshop() as folder:
            # Apptainer would hand the carriage returns of a file from Windows on to the shell.
            (copy := folder / file.name).write_bytes(os.fsencode(text))
            (folder / ".args").write_bytes(os.fsencode("".join(f"{name}={value}\n" for name, value in args.items())))
            options = ["--build-arg-file", str(folder / ".args")] if args else []
            return builder.build_definition(request, copy, options, context, pins, f"That was while building {file}.")

    resolved = " ".join(map(str, pins)) or None
    if any(name == "setup" for name, _, _ in _sections(text)):
        request.reporter.note(f"{file.name} is built every time, since its %setup could read any file.")
        return Base(make(), resolved)
    parents = [_state_of_parent(header, context) for header in headers]
    copied = [(str(path), digest_of_tree(path)) for stage in stages for path in _copied(stage, context)]
    return Base(request.once("base", [text, args, resolved, parents, copied], make), resolved)


def _sections(stage: str) -> Iterator[tuple[str, str, str]]:
    """A definition file's sections: the name of each, the rest of its first line, and its body."""
    parts = _SECTION.split(stage)
    return zip(map(str.lower, parts[1::3]), parts[2::3], parts[3::3], strict=True)


def _filled(stage: str, args: Mapping[str, str]) -> str:
    defaults = "".join(body for name, _, body in _sections(stage) if name == "arguments")
    values = {name: value.strip().strip("\"'") for name, value in re.findall(r"^\s*(\w+)\s*=(.*)", defaults, re.M)}
    return re.sub(r"\{\{\s*(\w+)\s*\}\}", lambda name: {**values, **args}.get(name[1], name[0]), stage)


def _header(stage: str) -> dict[str, str]:
    lines = re.findall(r"^[ \t]*(\w+)[ \t]*:[ \t]*([^#\n]*)", _SECTION.split(stage)[0], re.MULTILINE)
    return {key.lower(): value.strip() for key, value in lines}


def _reference(header: Mapping[str, str]) -> str:
    return "/".join(header[key].strip("/") for key in ("registry", "namespace", "from") if key in header)


def _state_of_parent(header: Mapping[str, str], context: Path) -> str | None:
    kind, parent = header.get("bootstrap"), header.get("from", "")
    if kind == "docker-daemon":
        return dockerfile.id_in_engine(parent)
    if kind in _FROM_DISK:
        return digest_of_tree(
            context / (parent if kind == "localimage" else parent.partition(":")[0]), follow_links=False
        )
    return None


def _copied(stage: str, context: Path) -> Iterator[Path]:
    for name, rest, body in _sections(stage):
        if name in ("files", "appfiles") and rest.split()[:1] != ["from"]:
            for word in filter(None, map(_FIRST_WORD.match, body.splitlines())):
                pattern = os.path.expandvars(os.path.expanduser(word[1] or word[2]))
                yield from (context / match for match in sorted(glob.glob(pattern, root_dir=context)))
