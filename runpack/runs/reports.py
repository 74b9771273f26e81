"""Reads what the agents of a run reported. A program can write there too, so a bad report is skipped."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.model import Model, ModelT
from runpack.bundle.manifest import parse_saved
from runpack.runs.folder import RunFolder
from runpack.runs.record import Failure, Hardware

_MAX_BYTES = 1 << 20


class _HubUse(Model):
    repository: str
    revision: str


class _Port(Model):
    port: int


def failure(folder: RunFolder, attempt: int, step: str) -> Failure | None:
    return next((found for found in read(folder.reports(attempt), "*.failure", Failure) if found.step == step), None)


def failed_steps(folder: RunFolder, attempt: int) -> list[Failure]:
    """Each `srun` of a launch script that failed, whatever the script made of that."""
    return list(read(folder.reports(attempt), "*.failed", Failure))


def has_lost_writes(folder: RunFolder, attempt: int) -> bool:
    """Whether a part of that attempt's logs, events or reports could not be written."""
    return os.path.lexists(folder.reports(attempt) / "not-written")


def hardware(folder: RunFolder, attempt: int) -> tuple[Hardware, ...]:
    return tuple(read(folder.reports(attempt), "*.hardware", Hardware))


def ports(folder: RunFolder) -> tuple[int, ...]:
    return tuple(sorted({found.port for found in read(folder.private, "attempt-*/reports/*.port", _Port)}))


def hub_revisions(folder: RunFolder) -> dict[str, tuple[str, ...]]:
    used: dict[str, set[str]] = {}
    for use in read(folder.private, "attempt-*/reports/*.hub", _HubUse):
        name = use.repository.removeprefix("models--").replace("--", "/")
        used.setdefault(name, set()).add(use.revision)
    return {name: tuple(sorted(revisions)) for name, revisions in sorted(used.items())}


def read(folder: Path, pattern: str, schema: type[ModelT]) -> Iterator[ModelT]:
    for path in sorted(folder.glob(pattern), key=lambda path: (len(path.name), path.name)):
        with contextlib.suppress(RunpackError, OSError):
            if path.is_file() and not path.is_symlink() and path.stat().st_size <= _MAX_BYTES:
                yield parse_saved(schema, path.read_bytes(), str(path))
