"""A bundle, opened from a file or from the store."""

from __future__ import annotations

import functools
import hashlib
import os
import stat
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from runpack.base.errors import DamagedError, RunpackError
from runpack.base.report import Advance, Reporter, counted, human_size
from runpack.bundle import archive, readers, stamps, target
from runpack.bundle.archive import Entry, Member
from runpack.bundle.blob import Blob
from runpack.bundle.code import CodeRoot
from runpack.bundle.manifest import MANIFEST, MAX_TEXT, RECIPE, Manifest, parse_saved
from runpack.bundle.readers import EVERYONE, NOBODY, Readers
from runpack.bundle.store import Store

if TYPE_CHECKING:
    from runpack.recipe.frozen import Recipe


@dataclass(frozen=True)
class Bundle:
    manifest_json: bytes
    store: Store
    file: Path | None = None
    members: Mapping[str, Member] = field(default_factory=dict)  # what the file holds

    @functools.cached_property
    def id(self) -> str:
        return hashlib.sha256(self.manifest_json).hexdigest()

    @property
    def label(self) -> str:
        """What to call it in messages and in suggested commands."""
        return str(self.file or self.id[:12])

    @functools.cached_property
    def manifest(self) -> Manifest:
        return parse_saved(Manifest, self.manifest_json, f"the manifest of {self.label}")

    @functools.cached_property
    def recipe(self) -> Recipe:
        from runpack.recipe.frozen import Recipe  # slow to load, and `status` mostly does without

        return parse_saved(Recipe, self.read(RECIPE), f"the recipe of {self.label}")

    @property
    def readers(self) -> Readers:
        """Who may read it, and so what is made of it."""
        if files := {member.file for member in self.members.values()} | set(filter(None, [self.file])):
            return readers.common(map(readers.of, files))
        path = self.store.manifest_path(self.id)
        # `register` leaves a manifest read-only, with the readers of its sources. Any other mode is just the umask's.
        return readers.of(path) if path.stat().st_mode & stat.S_IWUSR else readers.by_mode(path)

    def read(self, name: str) -> bytes:
        """A small member, checked against its hash."""
        blob = self.manifest.members[name]
        if blob.size > MAX_TEXT:
            raise RunpackError(f"{name} in {self.label} is over {human_size(MAX_TEXT)}", "Freeze fewer files.")
        content = b"".join(self.locate(name).chunks())
        if hashlib.sha256(content).hexdigest() != blob.sha256:
            raise self.damaged(name)
        return content

    def locate(self, name: str) -> Member:
        """Where a member's bytes are: in the file, or else in the store."""
        blob = self.manifest.members[name]
        if member := self.members.get(name):
            if member.size != blob.size:
                raise self.damaged(name)
            return member
        if not self.store.has(blob):
            raise self._incomplete([blob])
        return Member(self.store.path(blob), 0, blob.size)

    def checked(self, name: str) -> Member:
        """Like `locate`, after reading all of it."""
        if not (member := self.locate(name)).matches(self.manifest.members[name]):
            raise self.damaged(name)
        return member

    def code_headers(self, root: CodeRoot) -> Sequence[tarfile.TarInfo]:
        """The members of a root's tar, in their order. It is read once."""
        if root.name not in self._code_headers:
            with self.open_code(root) as tar:
                self._code_headers[root.name] = tar.getmembers()
        return self._code_headers[root.name]

    @functools.cached_property
    def _code_headers(self) -> dict[str, list[tarfile.TarInfo]]:
        return {}

    @contextmanager
    def open_code(self, root: CodeRoot) -> Iterator[tarfile.TarFile]:
        """For reading in place, never for extracting."""
        member = self.locate(root.tar.member)
        try:
            with member.file.open("rb") as stream:
                stream.seek(member.offset)
                with tarfile.open(fileobj=stream, mode="r:") as tar:
                    yield tar
        except tarfile.TarError as error:
            raise DamagedError(f"{self.label} is damaged: {root.tar.member}: {error}") from None

    def unpack(self, reporter: Reporter) -> None:
        """Put every member into the store, and keep those that are there from looking old."""
        listed = self.manifest.members
        absent = {name for name, blob in listed.items() if not self.store.keep(blob)}
        if missing := [listed[name] for name in absent - self.members.keys()]:
            raise self._incomplete(missing)

        def take(names: list[str]) -> bool:
            new_bytes = human_size(sum(listed[name].size for name in absent))
            title = f"Unpacking {new_bytes} into {self.store.root}" if absent else f"Checking {self.label}"
            with reporter.task(title, sum(listed[name].size for name in names)) as advance:
                for name in names:
                    self._take(name, advance, keep=name in absent)
            absent.clear()
            return True

        held = [name for name in listed if name in self.members]
        if self.file:
            self.store.is_sound(self.file, self.id, lambda: take(held))
        if absent:
            take([name for name in held if name in absent])
        if self.members:
            self.register(self.readers, {listed[name] for name in held})
        else:
            self._keep_manifest(NOBODY)

    def register(self, shown_to: Readers, blobs: Iterable[Blob]) -> None:
        """List it in the store, where it can be opened by id and keeps its blobs from being collected.

        `shown_to` may then read its manifest and `blobs`.
        """
        for blob in blobs:
            self.store.keep(blob, shown_to)
        path = self.store.manifest_path(self.id)
        if not self.store.hold_path(self.id).exists():
            self.store.hold(self.id, (blob.sha256 for blob in self.manifest.members.values()))
        if not os.access(path, os.R_OK) or path.read_bytes() != self.manifest_json:
            with self.store.scratch() as scratch:
                (scratch / MANIFEST).write_bytes(self.manifest_json)
                self.store.place(scratch / MANIFEST, path)
        self._keep_manifest(shown_to)
        self.store.forgotten_mark(self.id).unlink(missing_ok=True)

    def entries(self, thin: bool = False) -> list[Entry]:
        """Its members in the order of the tar. They must be in the store."""
        left_out = {blob.member for blob in self.manifest.image_blobs} if thin else set()
        kept = (item for item in self.manifest.members.items() if item[0] not in left_out)
        # The note lets a reader tell a damaged manifest from another bundle's.
        first = Entry(MANIFEST, self.manifest_json, note=self.id)
        return [first, *(Entry(name, self.store.path(blob)) for name, blob in kept)]

    def save(
        self,
        path: Path,
        reporter: Reporter,
        thin: bool = False,
        shown_to: Readers = EVERYONE,
        force: bool = False,
    ) -> None:
        entries = self.entries(thin)
        size = sum(self.manifest.members[entry.name].size for entry in entries[1:])
        with reporter.task(f"Writing {path}", size) as advance:
            target.write(path, entries, advance, shown_to, force)
        self.store.seal(path, self.id)

    def _keep_manifest(self, shown_to: Readers) -> None:
        for path in (self.store.manifest_path(self.id), self.store.hold_path(self.id)):
            with suppress(OSError):
                if stamps.needs_renewal(path.stat()):
                    stamps.renew(path)
        readers.widen(self.store.manifest_path(self.id), shown_to, 0o444)

    def _take(self, name: str, advance: Advance, keep: bool) -> None:
        blob, member = self.manifest.members[name], self.locate(name)
        try:
            sound = (
                self.store.add_chunks(member.chunks(advance), blob) == blob if keep else member.matches(blob, advance)
            )
        except DamagedError:
            sound = False
        if not sound:
            raise self.damaged(name)

    def damaged(self, name: str) -> DamagedError:
        return DamagedError(f"{self.label} is damaged: {name} does not match its hash", "Copy or build it again.")

    def _incomplete(self, missing: list[Blob]) -> RunpackError:
        lines = "".join(f"\n  {blob.member} ({human_size(blob.size)})" for blob in missing)
        what = "is a thin bundle" if self.file else "is incomplete"
        return RunpackError(
            f"{self.label} {what}, and the store {self.store.root} lacks {counted(len(missing), 'blob')}:{lines}",
            f"Where it was built, make a full one: runpack export {self.id[:12]} -o full.tar"
            if self.file
            else "If you have the bundle's file, this mends the store: runpack verify FILE",
        )


def open_bundle(reference: str | Path, store: Store) -> Bundle:
    """By its file, or by its id in the store or the start of one."""
    if Path(reference).is_file():
        return _from_file(Path(reference), store)
    matches = store.ids_that_start(str(reference))
    if len(matches) > 1:
        raise RunpackError(f"{reference} is the start of {len(matches)} bundle ids", "Give more of the id.")
    if not matches:
        raise RunpackError(
            f"no such bundle: {reference} is neither a file nor an id in {store.root}",
            "Make one with: runpack build -- COMMAND",
        )
    bundle = Bundle((store.manifest_path(matches[0])).read_bytes(), store)
    if bundle.id != matches[0]:
        raise DamagedError(f"the store's manifest of {reference} is damaged", "Running the bundle's file mends it.")
    return bundle


def _from_file(path: Path, store: Store) -> Bundle:
    members = archive.index(path)
    manifest = members.get(MANIFEST)
    if not manifest or manifest.size > MAX_TEXT:
        raise RunpackError(f"{path} is not a bundle: it has no {MANIFEST}", "Make one with: runpack build -- COMMAND")
    bundle = Bundle(b"".join(manifest.chunks()), store, path, members)
    # Reading the manifest comes first, so that a newer format is named as such.
    if bundle.manifest and manifest.note not in ("", bundle.id):
        raise bundle.damaged(MANIFEST)
    return bundle
