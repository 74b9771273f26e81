"""Finds runs by id or folder, and reads and writes their records."""

from __future__ import annotations

import hashlib
import os
import re
import secrets
from dataclasses import dataclass
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.files import is_within, write_atomically
from runpack.bundle.manifest import parse_saved
from runpack.runs.folder import RunFolder
from runpack.runs.record import Record


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    record: Record

    def save(self) -> None:
        write_atomically(self.folder.record, self.record.to_json())

    @property
    def whole_folder(self) -> RunFolder:
        """Of a sweep's point, the sweep's folder. Of any other run, its own."""
        return self.folder if self.record.point_index is None else RunFolder(self.folder.path.parent.parent)

    @property
    def output(self) -> Path:
        """Its output folder, which `--path` may have put elsewhere."""
        return next((Path(b.source) for b in self.record.bindings if b.name == "."), self.folder.output)

    def points(self) -> list[Run]:
        return [load(self.folder.point(index)) for index in range(self.record.points)]


def new_id(run_dir: Path | None) -> str:
    """Random, except that a chosen folder decides it, so that a dry run shows the very script."""
    return hashlib.sha256(os.fsencode(run_dir)).hexdigest()[:8] if run_dir else secrets.token_hex(4)


def load(folder: RunFolder) -> Run:
    record = parse_saved(Record, folder.record.read_bytes(), str(folder.record))
    return Run(folder, _moved(record, os.path.abspath(folder.path)))


def _moved(record: Record, new: str) -> Record:
    """A folder that was renamed or copied has its own outputs with it. Another run may be in its old place."""
    if not (old := record.folder) or old == new:
        return record

    def relocated(path: str) -> str:
        """What moved along with it, as in a RUNPACK_HOME, is as far from it as before."""
        if is_within(path, old):
            return new + path[len(old) :]
        beside = os.path.normpath(os.path.join(new, os.path.relpath(path, old)))
        is_runpacks = path == record.store or is_within(path, runs)
        return beside if is_runpacks and not os.path.exists(path) and os.path.exists(beside) else path

    runs = os.path.dirname(old if record.point_index is None else os.path.dirname(os.path.dirname(old)))
    bindings = tuple(binding.model_copy(update={"source": relocated(binding.source)}) for binding in record.bindings)
    flags = record.flags.model_copy(update={"paths": {n: relocated(path) for n, path in record.flags.paths.items()}})
    moved = {"folder": new, "bindings": bindings, "flags": flags, "store": relocated(record.store)}
    return record.model_copy(update=moved)


def find(reference: str | os.PathLike[str], runs: Path) -> Run:
    """By its folder, its id or the start of its id. `ID.3` is a point of a sweep."""
    folder = RunFolder(Path(reference).absolute())
    if folder.record.is_file():
        return load(RunFolder(folder.path.resolve()))
    if found := search(str(reference), runs):
        return load(found)
    raise RunpackError(
        f"no such run: {reference} is neither a run folder nor an id in {runs}", "`runpack ls` lists them."
    )


def search(reference: str, runs: Path) -> RunFolder | None:
    if not (parts := re.fullmatch(r"([0-9a-f]+)(?:\.(\d+))?", reference)):
        return None
    matches = [path for path in runs.glob(f"{parts[1]}*") if os.path.isfile(RunFolder(path).record)]
    if len(matches) > 1:
        ids = ", ".join(sorted(path.name for path in matches)[:5])
        raise RunpackError(f"{reference} is the start of {len(matches)} run ids: {ids}", "Give more of the id.")
    if not matches:
        return None
    folder = _followed(matches[0])
    folder = folder.point(int(parts[2])) if parts[2] else folder
    return folder if folder.record.is_file() else None


def folders(runs: Path) -> list[RunFolder]:
    listed = (_followed(path) for path in runs.glob("[0-9a-f]*"))
    return [folder for folder in listed if os.path.isfile(folder.record)]


def enlist(run_id: str, folder: RunFolder, runs: Path) -> None:
    """A run in a folder of the user's choice is listed by a symlink."""
    entry = runs / run_id
    if entry != folder.path:
        runs.mkdir(parents=True, exist_ok=True)
        entry.unlink(missing_ok=True)
        entry.symlink_to(folder.path)


def _followed(entry: Path) -> RunFolder:
    return RunFolder(entry.readlink() if entry.is_symlink() else entry)
