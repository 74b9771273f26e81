"""Blobs kept once by sha256, and a memory of the work that made them.

Every write lands by rename, so the store needs no locks and survives a killed process.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runpack.base.errors import DamagedError, RunpackError
from runpack.base.files import identity, sha256_of, write_atomically
from runpack.base.report import Advance
from runpack.bundle import owner, readers, stamps
from runpack.bundle.blob import Blob
from runpack.bundle.readers import Readers

STALE = ".stale"  # ends the name of what was replaced while a job might have it mounted

_READ_EACH_TIME = 1 << 16  # bytes; up to here, reading a file costs no more than reading its seal
_READ_SPEED = 200e6  # bytes a second


@dataclass(frozen=True)
class Store:
    root: Path

    def path(self, blob: Blob) -> Path:
        return self.root / blob.member

    def has(self, blob: Blob) -> bool:
        """Whether the user can read a sound copy. One that is sealed costs a stat and a small read."""
        path = self.path(blob)
        try:
            return path.stat().st_size == blob.size and self.is_sound(
                path, blob.sha256, lambda: sha256_of(path) == blob.sha256
            )
        except (FileNotFoundError, PermissionError):
            return False

    def is_sound(self, file: Path, content: str, check: Callable[[], bool]) -> bool:
        """The answer of `check`, which reads `file` for the `content` of that name, unless the file is sealed.

        A seal is the file's stamp when it was last found sound. Any write moves the ctime in it.
        """
        status, key = file.stat(), _seal_key(file, content)
        if status.st_size <= _READ_EACH_TIME:
            return check()
        if self.recall("seals", key) == identity(status):
            return True
        is_settled = stamps.settle(status, patience=status.st_size / _READ_SPEED)
        if not check():
            return False
        if is_settled:
            with contextlib.suppress(OSError):  # the store may be someone else's
                self.remember("seals", key, identity(status))
        return True

    def seal(self, file: Path, content: str) -> None:
        """Vouch for a file that this process has just written or checked."""
        self.is_sound(file, content, lambda: True)

    def keep(self, blob: Blob, shown_to: Readers = readers.NOBODY) -> bool:
        """Like `has`, for a blob that is being used: it then does not look old, and `shown_to` can read it."""
        if not self.has(blob):
            return False
        path = self.path(blob)
        before = path.stat()
        with contextlib.suppress(OSError):  # a read-only store still serves
            if stamps.needs_renewal(before):
                stamps.renew(path)
            readers.widen(path, shown_to, 0o444)
        if identity(path.stat()) != identity(before):
            self.seal(path, blob.sha256)
        return True

    def bundle_ids(self) -> list[str]:
        return sorted(path.stem for path in self.root.glob("bundles/*.json"))

    def ids_that_start(self, text: str) -> list[str]:
        """Of its bundles. A whole id takes no listing, and fewer than four digits are no id."""
        if not re.fullmatch(r"[0-9a-f]{4,64}", text):
            return []
        if self.manifest_path(text).exists():
            return [text]
        return [found for found in self.bundle_ids() if found.startswith(text)]

    def manifest_path(self, bundle_id: str) -> Path:
        return self.root / "bundles" / f"{bundle_id}.json"

    def forgotten_mark(self, bundle_id: str) -> Path:
        """Made by `runpack rm`, or with a bundle that has no file. The bundle stays for as long as a run needs it."""
        return self.root / "bundles" / f"{bundle_id}.forgotten"

    def hold(self, holder: str, digests: Iterable[str]) -> None:
        """Say what a bundle or a run needs, for the `gc` of a user who cannot read its manifest or record."""
        self.make_folder("holds")
        write_atomically(self.hold_path(holder), "\n".join(digests).encode())

    def make_folder(self, name: str) -> None:
        """One that is as open as the store itself, so that all who share the store can write there."""
        with contextlib.suppress(FileExistsError):
            (self.root / name).mkdir(parents=True)
            shutil.copymode(self.root, self.root / name)

    def hold_path(self, holder: str) -> Path:
        return self.root / "holds" / holder

    @contextlib.contextmanager
    def scratch(self, kind: str = "work") -> Iterator[Path]:
        """A private folder on the store's file system, from which `adopt` costs only a rename."""
        folder = self.root / "tmp" / f"{kind}.{owner.tag()}"
        folder.mkdir(0o700, parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def abandoned_scratch(self) -> list[Path]:
        own = (folder for folder in self.root.glob("tmp/*") if os.access(folder, os.W_OK))
        return [folder for folder in own if owner.is_tagged(folder.name) and owner.is_abandoned(folder)]

    def distrust(self, blob: Blob) -> None:
        """For a blob that has rotted under its seal: `has` then reads it, and the next sound copy replaces it."""
        self.memo_path("seals", _seal_key(self.path(blob), blob.sha256)).unlink(missing_ok=True)
        os.utime(self.path(blob))  # breaks other users' seals too

    def adopt(self, file: Path, advance: Advance | None = None) -> Blob:
        """Move a file from a scratch folder into the store."""
        return self._add(file, Blob.of_file(file, advance))

    def add(self, content: bytes) -> Blob:
        blob = Blob.of(content)
        return blob if self.keep(blob) else self.add_chunks([content])

    def add_chunks(self, chunks: Iterable[bytes], expected: Blob | None = None) -> Blob:
        digest = hashlib.sha256()
        with self.scratch() as folder:
            with (folder / "blob").open("wb") as file:
                for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
                blob = Blob(sha256=digest.hexdigest(), size=file.tell())
            if expected and blob != expected:
                raise DamagedError(f"{expected.member} does not match its hash")
            return self._add(folder / "blob", blob)

    def place(self, file: Path, target: Path) -> None:
        """Move a file from a scratch folder to `target`, read-only and the user's alone.

        Whoever could read a file that it replaces has had this content, and can read it still.
        """
        try:
            shown_to, users = readers.by_mode(target), readers.named_users(target)
        except FileNotFoundError:
            shown_to, users = readers.NOBODY, set()
        target.parent.mkdir(parents=True, exist_ok=True)
        stamps.renew(file)
        try:
            readers.admit(file, shown_to, 0o444, users)
            if users and not os.access(target, os.R_OK) and target.stat().st_size > _READ_EACH_TIME:
                target.rename(target.with_name(f"{target.name}.{owner.tag()}{STALE}"))  # it may be mounted
            file.replace(target)
        except OSError as error:
            if users <= {os.getuid()}:
                raise
            raise RunpackError(
                f"{target} is another user's, and this store cannot keep it for you both: {error.strerror}",
                "Use a store of your own: set RUNPACK_HOME, or `store` in your site file.",
            ) from None

    def recall(self, topic: str, key: str) -> Any:
        """The JSON value that `remember` was given, or None. Blobs that it names may be gone: ask `has`."""
        try:
            return json.loads(self._memo(topic, key).read_bytes())
        except (FileNotFoundError, PermissionError, ValueError):
            return None

    def remember(self, topic: str, key: str, value: Any) -> None:
        write_atomically(self.memo_path(topic, key), json.dumps(value).encode())

    def memo_path(self, topic: str, key: str) -> Path:
        """Where to write a memo. Its folder exists, and is closed to other users."""
        self.memos(topic).mkdir(0o700, parents=True, exist_ok=True)
        return self._memo(topic, key)

    def memos(self, topic: str) -> Path:
        return self.root / "cache" / f"{topic}.{os.getuid()}"

    def _memo(self, topic: str, key: str) -> Path:
        return self.memos(topic) / hashlib.sha256(os.fsencode(key)).hexdigest()

    def _add(self, file: Path, blob: Blob) -> Blob:
        # Running jobs may have the stored copy mounted, so a sound one is never replaced.
        if not self.keep(blob):
            self.place(file, self.path(blob))
            self.seal(self.path(blob), blob.sha256)
        return blob


def _seal_key(file: Path, content: str) -> str:
    return f"{content} {os.path.realpath(file)}"
