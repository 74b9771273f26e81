"""The members that `export` adds to a bundle's tar. They have a list of their own, so the bundle keeps its id."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from runpack.base.errors import DamagedError
from runpack.base.model import Model
from runpack.bundle.archive import Entry
from runpack.bundle.blob import Blob
from runpack.bundle.bundle import Bundle
from runpack.bundle.manifest import FORMAT, parse_saved

INDEX = "export.json"

_MAX_BYTES = 256 << 20


class _Index(Model):
    format: int = FORMAT
    members: dict[str, Blob]


def entries(contents: Mapping[str, bytes | Path]) -> list[Entry]:
    index = _Index(members={name: _blob(content) for name, content in contents.items()}).to_json()
    return [Entry(INDEX, index, note=Blob.of(index).sha256), *(Entry(*item) for item in contents.items())]


def listed(bundle: Bundle) -> dict[str, Blob]:
    if not (member := bundle.members.get(INDEX)):
        return {}
    content = b"".join(member.chunks()) if member.size <= _MAX_BYTES else b""
    if member.note not in ("", Blob.of(content).sha256):
        raise bundle.damaged(INDEX)
    return parse_saved(_Index, content, f"{INDEX} in {bundle.label}").members


def read(bundle: Bundle, name: str) -> bytes:
    blob, member = listed(bundle).get(name), bundle.members.get(name)
    if not blob or not member or member.size > _MAX_BYTES:
        raise DamagedError(f"{bundle.label} is damaged: {name} is missing, or too large", "Export it again.")
    if Blob.of(content := b"".join(member.chunks())) != blob:
        raise bundle.damaged(name)
    return content


def _blob(content: bytes | Path) -> Blob:
    return Blob.of(content) if isinstance(content, bytes) else Blob.of_file(content)
