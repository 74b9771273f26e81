"""Packing the git objects that a checkout needs, and searching them for credentials.

The pack is written here because the bytes of `git pack-objects` depend on the repository's tags, settings
and last `git gc`. Without deltas the format is small: see gitformat-pack(5).
"""

from __future__ import annotations

import hashlib
import struct
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple

from runpack.base.errors import RunpackError
from runpack.base.git import Git
from runpack.base.model import Model
from runpack.bundle.blob import Blob
from runpack.bundle.code_tar import read_exactly
from runpack.bundle.store import Store
from runpack.credentials.scanner import Scanner

MAX_COMMITS = 100
MAX_HISTORY_BYTES = 50_000_000  # beyond what HEAD's own tree takes

_PACK_TYPES = {b"commit": 1, b"tree": 2, b"blob": 3, b"tag": 4}


class Leak(Model):
    """A credential in a git object."""

    object_id: str
    path: str  # empty for a commit message
    line: int
    kind: str


class Pack(Model):
    blob: Blob
    leaks: tuple[Leak, ...]


class PackedHistory(Model):
    pack: Pack
    unpushed: tuple[str, ...]
    shallow: tuple[str, ...]
    is_cut: bool  # older unpushed commits were left behind


def unpushed_commits(git: Git, head: str) -> dict[str, list[str]]:
    """The parents of the newest commits that no remote has. One more than a bundle keeps shows that it cuts."""
    listing = git.run("rev-list", "--parents", f"-{MAX_COMMITS + 1}", head, "--not", "--remotes", "--")
    return {commit: rest for commit, *rest in map(str.split, listing.text.splitlines())}


def tags_of(git: Git, commits: Collection[str]) -> dict[str, str]:
    """The tags of these commits, each with the object that it names: the commit, or an annotation of it."""
    listing = git.run("for-each-ref", "--format=%(refname:lstrip=2) %(objectname) %(object)", "refs/tags").text
    rows = (line.split(" ") for line in listing.split("\n")[:-1])
    return {name: named for name, named, annotated in rows if (annotated or named) in commits}


class ObjectPacker(NamedTuple):
    git: Git
    subfolder: str | None  # the contents of files outside it stay out
    withheld: Collection[str]  # and so do these blobs
    store: Store
    scanner: Scanner

    def history(self, head: str, parents: Mapping[str, Sequence[str]]) -> PackedHistory:
        """HEAD, and as many of the commits that no remote has as the bounds allow."""
        withheld = hashlib.sha256(" ".join(sorted(self.withheld)).encode()).hexdigest()
        key = repr((head, parents, self.subfolder, withheld, self.scanner.cache_key))
        if remembered := self.store.recall("git-history", key):
            history = PackedHistory.model_validate(remembered)
            if self.store.has(history.pack.blob):
                return history
        history = self._pack_history(head, parents)
        self.store.remember("git-history", key, history.model_dump())
        return history

    def pack(self, objects: Mapping[str, str]) -> Pack:
        """Pack and search `objects`, given as id -> path."""
        leaks: list[Leak] = []
        checksum = hashlib.new(self.git.object_format)
        with (
            self.store.scratch() as scratch,
            self._fed(("cat-file", "--batch", "--buffer"), objects) as source,
        ):
            with (scratch / "pack").open("wb") as file:

                def write(data: bytes) -> None:
                    checksum.update(data)
                    file.write(data)

                write(struct.pack(">4sII", b"PACK", 2, len(objects)))
                for object_id in sorted(objects):
                    content = self._copy_object(source, write)
                    for path, line, kind in self.scanner.search(objects[object_id], content):
                        leaks.append(Leak(object_id=object_id, path=path, line=line, kind=kind))
                file.write(checksum.digest())
            return Pack(blob=self.store.adopt(scratch / "pack"), leaks=tuple(leaks))

    def _copy_object(self, source: IO[bytes], write: Callable[[bytes], None]) -> Iterator[bytes]:
        """Write the next object of `git cat-file --batch` as a pack entry, and yield its content."""
        header = source.readline().split()
        if header[1:] == [b"missing"]:
            raise RunpackError(
                f"{self.git.top} lacks the git object {header[0].decode()}", "See what `git fsck` says there."
            )
        if not header:
            raise EOFError
        write(_entry_header(_PACK_TYPES[header[1]], int(header[2])))
        compressor = zlib.compressobj(level=1)
        for chunk in read_exactly(source, int(header[2])):
            write(compressor.compress(chunk))
            yield chunk
        write(compressor.flush())
        source.read(1)

    def _pack_history(self, head: str, parents: Mapping[str, Sequence[str]]) -> PackedHistory:
        unpushed = list(parents)[:MAX_COMMITS]
        of_head = self._objects([head])
        objects = of_head
        while len(unpushed) > 1:
            wider = self._objects(_with_merged(unpushed, parents))
            if self._size(wider.keys() - of_head.keys()) <= MAX_HISTORY_BYTES:
                objects = wider
                break
            unpushed = unpushed[: len(unpushed) // 2]
        commits = _with_merged(unpushed, parents) or [head]
        # In a shallow clone, a commit that seems to have no parents may have some.
        is_whole = self.git.ask("rev-parse", "--is-shallow-repository") == "false"
        connected = {c for c in unpushed if set(parents[c]) <= set(commits) and (parents[c] or is_whole)}
        return PackedHistory(
            pack=self.pack(objects),
            unpushed=tuple(unpushed),
            shallow=tuple(commit for commit in commits if commit not in connected),
            is_cut=len(unpushed) < len(parents),
        )

    def _objects(self, commits: Sequence[str]) -> dict[str, str]:
        def listed(*options: str) -> dict[str, str]:
            # A partial clone lacks the contents of the files that it never checked out.
            command = ("rev-list", "--objects", "--no-walk", "--sparse", "--missing=allow-any", *commits)
            lines = self.git.run(*command, *options).text.split("\n")[:-1]
            named = (line.partition(" ") for line in lines)
            return {object_id: path for object_id, _, path in named if object_id not in self.withheld}

        if self.subfolder is None:
            return listed("--")
        return listed("--filter=blob:none", "--") | listed("--", f":(literal){self.subfolder}")

    def _size(self, objects: Iterable[str]) -> int:
        with self._fed(("cat-file", "--batch-check=%(objectsize)", "--buffer"), objects) as sizes:
            return sum(map(int, sizes))

    @contextmanager
    def _fed(self, command: Sequence[str], objects: Iterable[str]) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as ids:
            ids.writelines(f"{object_id}\n".encode() for object_id in sorted(objects))
            ids.seek(0)
            with self.git.stream(*command, stdin=ids) as child:
                assert child.stdout
                yield child.stdout


def _entry_header(type_: int, size: int) -> bytes:
    """The type and the size's low four bits, then seven bits a byte; a high bit says that more follow."""
    header = [type_ << 4 | size & 0x0F]
    size >>= 4
    while size:
        header[-1] |= 0x80
        header.append(size & 0x7F)
        size >>= 7
    return bytes(header)


def _with_merged(commits: Sequence[str], parents: Mapping[str, Sequence[str]]) -> list[str]:
    """Add the other side of each merge, since git can cut a commit from all of its parents or from none."""
    kept = set(commits)
    merged = (parent for commit in commits if kept.intersection(parents[commit]) for parent in parents[commit])
    return list(dict.fromkeys([*commits, *merged]))
