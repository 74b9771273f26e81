"""Lists the runs, and reads and writes their records."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.files import is_within, write_atomically
from runpack.bundle.manifest import parse_saved
from runpack.runs import labels
from runpack.runs.folder import RunFolder
from runpack.runs.record import Record

OnUnreadable = Callable[[RunFolder, Exception], None]

_OFTEN_THE_SAME = ("site", "flags", "shape", "origin", "code_changes", "hardware", "network")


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
    run = Run(folder, _moved(record, os.path.abspath(folder.path)))
    return Run(folder, labels.applied(run.record, run.whole_folder))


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


def by_id(run_id: str, runs: Path) -> RunFolder | None:
    """`ID.3` is a point of a sweep. What users type goes through runpack.runs.lookup."""
    if not (parts := re.fullmatch(r"([0-9a-f]{1,64})(?:\.([0-9]{1,9}))?", run_id)):
        return None
    folder = _followed(runs / parts[1])
    folder = folder.point(int(parts[2])) if parts[2] else folder
    return folder if os.path.isfile(folder.record) else None


def folders(runs: Path, start: str = "[0-9a-f]") -> list[RunFolder]:
    found = (_followed(path) for path in runs.glob(f"{start}*"))
    return [folder for folder in found if os.path.isfile(folder.record)]


def listed(runs: Path, on_unreadable: OnUnreadable | None = None) -> list[Run]:
    """Every run and sweep, in the order of their submission. One bad folder does not hide the others."""
    found = itertools.accumulate(_readable(dict.fromkeys(folders(runs)), on_unreadable), _sharing_with)
    return sorted(found, key=lambda run: (run.record.moment, run.record.id))


def _sharing_with(other: Run, run: Run) -> Run:
    """The same run, with one copy of the settings that both have. Those are half of a record's memory."""
    parts = {name: getattr(other.record, name) for name in _OFTEN_THE_SAME}
    same = {name: part for name, part in parts.items() if part == getattr(run.record, name)}
    return Run(run.folder, run.record.model_copy(update=same))


def labelled_points(sweep: Run) -> list[Run]:
    """Those that were given a name, a tag or a note of their own."""
    indexes = {change.point for change in labels.changes(sweep.folder)} if sweep.record.points else set()
    own = (sweep.folder.point(index) for index in range(sweep.record.points) if index in indexes)
    return list(_readable(own))


def _readable(among: Iterable[RunFolder], on_unreadable: OnUnreadable | None = None) -> Iterator[Run]:
    for folder in among:
        try:
            yield load(folder)
        except (RunpackError, OSError) as error:
            if on_unreadable:
                on_unreadable(folder, error)


def enlist(run_id: str, folder: RunFolder, runs: Path) -> None:
    """A run in a folder of the user's choice is listed by a symlink."""
    entry = runs / run_id
    if entry != folder.path:
        runs.mkdir(parents=True, exist_ok=True)
        entry.unlink(missing_ok=True)
        entry.symlink_to(folder.path)


def _followed(entry: Path) -> RunFolder:
    return RunFolder(entry.readlink() if entry.is_symlink() else entry)
