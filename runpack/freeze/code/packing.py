"""Writing a code root's tar, reading again only the files that changed since the last one."""

from __future__ import annotations

import hashlib
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tarfile import DIRTYPE, REGTYPE, SYMTYPE
from typing import IO, NamedTuple

from runpack.base.errors import RunpackError
from runpack.base.files import identity, sha256_of
from runpack.base.gnu_tar import END, padding
from runpack.base.report import Advance
from runpack.bundle.blob import Blob
from runpack.bundle.code_tar import CodeEntry, read_exactly
from runpack.bundle.store import Store
from runpack.credentials.scanner import Finding, Scanner

# Some file systems keep whole seconds, so a file this fresh can change again and keep its times.
_SETTLED_AFTER_NS = 2_000_000_000


class ChangedError(RunpackError):
    def __init__(self, path: str) -> None:
        super().__init__(
            f"{path} keeps changing while it is being frozen",
            "Wait for the program that writes it, or list it under `code: {exclude: [...]}` in the recipe.",
        )


@dataclass
class _Contents:
    """Where a tar holds each settled file, so that the next tar can copy it from there."""

    spans: dict[str, str] = field(default_factory=dict)  # digest of path and identity -> "offset length"
    findings: dict[str, list[Finding]] = field(default_factory=dict)  # by the same digest


class PackedCode(NamedTuple):
    tar: Blob
    times: Blob


def pack_code(root: Path, paths: Sequence[str], store: Store, scanner: Scanner, advance: Advance) -> PackedCode:
    """Store a tar of `paths`, relative to `root`, and their times. Raises ChangedError if one does not hold still."""
    key = f"{root}\0{scanner.cache_key}"
    with ExitStack() as stack:
        scratch = stack.enter_context(store.scratch())
        writer = _Writer(root, stack.enter_context((scratch / "code.tar").open("wb")), scanner)
        if (memo := store.recall("code-tar", key)) and store.has(old := Blob.model_validate(memo["tar"])):
            writer.reuse(stack.enter_context(store.path(old).open("rb")), _Contents(**memo["contents"]))
        for path in paths:
            advance(writer.add(path))
        writer.finish()
        tar = store.adopt(scratch / "code.tar")
    store.remember("code-tar", key, {"tar": tar.model_dump(), "contents": vars(writer.contents)})
    scanner.record(writer.findings)
    return PackedCode(tar, store.add(b"".join(b"%d\n" % moment for moment in writer.times)))


class _Writer:
    def __init__(self, root: Path, tar: IO[bytes], scanner: Scanner) -> None:
        self.contents = _Contents()
        self.findings: list[Finding] = []
        self.times: list[int] = []  # of each regular file, in nanoseconds
        self._root, self._tar, self._scanner = root, tar, scanner
        self._old_tar: IO[bytes] | None = None
        self._old = _Contents()
        self._settled_before = time.time_ns() - _SETTLED_AFTER_NS
        self._unsettled: dict[str, str] = {}  # path -> sha256 of what was read

    def reuse(self, tar: IO[bytes], contents: _Contents) -> None:
        self._old_tar, self._old = tar, contents

    def add(self, path: str) -> int:
        """Append one member, and return the size of its content."""
        source = f"{self._root}/{path}"
        try:
            status = os.lstat(source)
            if stat.S_ISREG(status.st_mode):
                self._add_file(path, source, status)
                self.times.append(status.st_mtime_ns)
                return status.st_size
            if stat.S_ISLNK(status.st_mode):
                target = os.readlink(source)
                self._tar.write(CodeEntry(path, SYMTYPE, target=target).header)
                self.findings += self._scanner.search(source, [os.fsencode(target)])
            elif stat.S_ISDIR(status.st_mode):
                self._tar.write(CodeEntry(path, DIRTYPE).header)
            else:
                raise ChangedError(source)
        except (FileNotFoundError, NotADirectoryError, EOFError):
            raise ChangedError(source) from None
        except PermissionError:
            raise unreadable(source) from None
        return 0

    def finish(self) -> None:
        self._tar.write(END)
        self._tar.flush()
        for source, digest in self._unsettled.items():
            if not os.path.isfile(source) or sha256_of(Path(source)) != digest:
                raise ChangedError(source)

    def _add_file(self, path: str, source: str, status: os.stat_result) -> None:
        version = hashlib.blake2b(os.fsencode(f"{path}\0{identity(status)}"), digest_size=12).hexdigest()
        start = self._tar.tell()
        is_settled = status.st_ctime_ns < self._settled_before
        if self._old_tar and (span := self._old.spans.pop(version, None)):
            offset, length = map(int, span.split())
            self._old_tar.seek(offset)
            self._tar.writelines(read_exactly(self._old_tar, length))
            findings = [Finding(*finding) for finding in self._old.findings.get(version, ())]
        else:
            executable = bool(status.st_mode & stat.S_IXUSR)
            self._tar.write(CodeEntry(path, REGTYPE, status.st_size, executable).header)
            findings = self._scanner.search(source, self._copy(source, status, is_settled))
            self._tar.write(padding(status.st_size))
        self.findings += findings
        if is_settled:
            self.contents.spans[version] = f"{start} {self._tar.tell() - start}"
            if findings:
                self.contents.findings[version] = findings

    def _copy(self, source: str, status: os.stat_result, is_settled: bool) -> Iterator[bytes]:
        digest = None if is_settled else hashlib.sha256()
        with open(source, "rb", buffering=0) as file:
            for chunk in read_exactly(file, status.st_size):
                self._tar.write(chunk)
                if digest:
                    digest.update(chunk)
                yield chunk
            if identity(os.fstat(file.fileno())) != identity(status):
                raise ChangedError(source)
        if digest:
            self._unsettled[source] = digest.hexdigest()


def unreadable(path: str) -> RunpackError:
    return RunpackError(
        f"cannot freeze {path}: permission denied",
        "Make it readable, or list it under `code: {exclude: [...]}` in the recipe.",
    )
