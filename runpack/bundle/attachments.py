"""The members that `export` adds to a bundle's tar. They have a list of their own, so the bundle keeps its id."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from runpack.base.errors import DamagedError
from runpack.base.model import Model, ModelT
from runpack.bundle.archive import Entry, Member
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


class Attachments:
    """Those of one archive. Each is checked against its hash as it is used."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.listed = bundle, listed(bundle)

    def parse(self, schema: type[ModelT], name: str) -> ModelT:
        blob, member = self.listed.get(name), self.bundle.members.get(name)
        if not blob or not member or member.size > _MAX_BYTES:
            raise DamagedError(f"{self.bundle.label} is damaged: {name} is missing, or too large", "Export it again.")
        if Blob.of(content := b"".join(member.chunks())) != blob:
            raise self.bundle.damaged(name)
        return parse_saved(schema, content, f"{name} in {self.bundle.label}")

    def member(self, name: str) -> Member:
        """Checked as a stream, since it may be large."""
        blob, member = self.listed.get(name), self.bundle.members.get(name)
        if not (blob and member and member.matches(blob)):
            raise self.bundle.damaged(name)
        return member


def _blob(content: bytes | Path) -> Blob:
    return Blob.of(content) if isinstance(content, bytes) else Blob.of_file(content)
