"""Blobs kept once by sha256, and a memory of the work that made them.

Every write lands by rename, so the store needs no locks and survives a killed process.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runpack.bundle import owner
from runpack.bundle.blob import Blob
from runpack.errors import DamagedError
from runpack.files import sha256_of, write_atomically
from runpack.report import Advance

# A blob gets this modification time once its hash is known. Any later write moves the time, so one
# stat tells a sound blob from a touched one, and a warm run hashes nothing.
_SEALED_AT = 1_000_000_000


@dataclass(frozen=True)
class Store:
    root: Path

    def path(self, blob: Blob) -> Path:
        return self.root / blob.member

    def has(self, blob: Blob) -> bool:
        path = self.path(blob)
        try:
            status = path.stat()
        except FileNotFoundError:
            return False
        if status.st_size != blob.size:
            return False
        if status.st_mtime == _SEALED_AT:
            return True
        if sha256_of(path) != blob.sha256:
            return False
        if status.st_uid == os.getuid():
            os.utime(path, (time.time(), _SEALED_AT))
        return True

    def bundle_ids(self) -> list[str]:
        return sorted(path.stem for path in self.root.glob("bundles/*.json"))

    def manifest_path(self, bundle_id: str) -> Path:
        return self.root / "bundles" / f"{bundle_id}.json"

    def forgotten_mark(self, bundle_id: str) -> Path:
        """Made by `runpack rm`. The bundle stays for as long as a run needs it."""
        return self.root / "bundles" / f"{bundle_id}.forgotten"

    @contextmanager
    def scratch(self, kind: str = "work") -> Iterator[Path]:
        """A private folder on the store's file system, from which `adopt` costs only a rename."""
        folder = self.root / "tmp" / f"{kind}.{owner.tag()}"
        folder.mkdir(0o700, parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def abandoned_scratch(self) -> list[Path]:
        return [folder for folder in self.root.glob("tmp/*") if owner.is_abandoned(folder)]

    def distrust(self, blob: Blob) -> None:
        """For a blob that has rotted under its seal: `has` then reads it, and the next sound copy replaces it."""
        os.utime(self.path(blob))

    def adopt(self, file: Path, advance: Advance | None = None) -> Blob:
        """Move a file from a scratch folder into the store."""
        return self._seal(file, Blob.of_file(file, advance))

    def add(self, content: bytes) -> Blob:
        blob = Blob.of(content)
        return blob if self.has(blob) else self.add_chunks([content])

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
            return self._seal(folder / "blob", blob)

    def recall(self, topic: str, key: str) -> Any:
        """The JSON value that `remember` was given, or None. Blobs that it names may be gone: ask `has`."""
        try:
            return json.loads(self.memo_path(topic, key).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def remember(self, topic: str, key: str, value: Any) -> None:
        write_atomically(self.memo_path(topic, key), json.dumps(value).encode())

    def memo_path(self, topic: str, key: str) -> Path:
        return self.root / "cache" / topic / hashlib.sha256(os.fsencode(key)).hexdigest()

    def _seal(self, file: Path, blob: Blob) -> Blob:
        # Running jobs may have the stored copy mounted, so a sound one is never replaced.
        if not self.has(blob):
            file.chmod(0o444)
            os.utime(file, (time.time(), _SEALED_AT))
            self.path(blob).parent.mkdir(parents=True, exist_ok=True)
            file.replace(self.path(blob))
        return blob
