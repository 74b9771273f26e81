"""What happened to a run's frozen files while no attempt was at work: edits, which are recorded, and losses.

The job notes each frozen file's size and time when an attempt ends and when the next one starts.
"""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from tarfile import TarFile

from runpack.bundle.bundle import Bundle, open_bundle
from runpack.bundle.fingerprint import FOLDER, Changes
from runpack.bundle.frozen_files import FrozenMember, as_seconds, digest_on_disk, frozen_digests, frozen_members
from runpack.bundle.store import Store
from runpack.paths import filetypes, lending
from runpack.paths.mounts import FILES_FOLDER
from runpack.runs import events
from runpack.runs.catalog import Run

Stamps = dict[str, str]  # by the path below work/


class FrozenWork:
    """A bundle's files as they lie in work/. One serves all the points of a sweep."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle

    @cached_property
    def _digests(self) -> dict[str, str]:
        manifest = self._bundle.manifest
        digests = {f"{FILES_FOLDER}/{index}": file.blob.sha256 for index, file in enumerate(manifest.files)}
        for root in manifest.code:
            found = frozen_digests(self._bundle, root).items()
            digests |= {f"{root.name}/{path}": digest for path, digest in found if digest != FOLDER}
        return digests

    def edits_to_run(self, run: Run) -> Changes:
        """Those that the next attempt would meet."""
        at_end = _read(run.folder.frozen_at_end)
        if at_end is not None:
            suspects = {name for name in self._digests if at_end.get(name) != _stamp(run.folder.work / name)}
        else:  # the job was killed
            attempts, log = events.read(run.folder).attempts, run.folder.log
            ended = attempts[-1].ended if attempts else None
            end = ended + 1 if ended else log.stat().st_mtime if log.exists() else 0
            files = ((name, run.folder.work / name) for name in self._digests)
            suspects = {name for name, path in files if os.path.lexists(path) and path.lstat().st_mtime > end}
        return self._changed(run, suspects, until=float("inf"))

    def edits_that_ran(self, run: Run) -> Changes:
        """Those that an attempt has met, also while it waited in the queue or by way of `--from`."""
        attempts, suspects = events.read(run.folder).attempts, set[str]()
        for attempt in attempts:
            before, at_start = map(_read, run.folder.frozen_around_pause(attempt.number))
            if before is not None and at_start is not None:
                suspects |= {name for name, stamp in at_start.items() if before.get(name) != stamp}
        return self._changed(run, suspects, until=attempts[-1].started + 1)

    def put_back(self, run: Run) -> dict[str, bool]:
        """Restore what a purge took, during the run or since. For each such file: whether the run had changed it."""
        work, at_end = run.folder.work, _read(run.folder.frozen_at_end)
        # Source that vanished during the attempt was taken by someone else, since no run removes its own.
        expected = [name for name in self._digests if at_end is None or name in at_end or filetypes.is_source(name)]
        gone = {name for name in expected if not os.path.lexists(work / name) and _can_be_made(work, name)}
        restored = dict(self._restore(work, gone)) if gone else {}
        restored |= dict.fromkeys(_lend_again(run, at_end), False)
        run.folder.has_canary.unlink(missing_ok=True)
        return {
            name: bool(is_dated and at_end and name in at_end and at_end[name] != _stamp(work / name))
            for name, is_dated in restored.items()
        }

    def _changed(self, run: Run, suspects: set[str], until: float) -> Changes:
        """The record's edits, and the suspects that differ from the bundle. Source always is one: no run writes it."""
        known = run.record.code_changes
        found = []
        for name, digest in self._digests.items():
            path = run.folder.work / name
            is_source = filetypes.is_source(path.name) and os.path.lexists(path) and path.lstat().st_mtime < until
            if (name in suspects or is_source) and digest_on_disk(path) not in (None, digest):
                found.append(f"work/{name}")
        changes = Changes.of((name, "changed") for name in dict.fromkeys([*known.first, *found]))
        return changes.model_copy(update={"count": max(changes.count, known.count)})

    def _restore(self, work: Path, names: set[str]) -> Iterator[tuple[str, bool]]:
        """Each name, and whether the bundle has its time."""
        for index, file in enumerate(self._bundle.manifest.files):
            if (name := f"{FILES_FOLDER}/{index}") in names:
                (work / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(self._bundle.store.path(file.blob), work / name)
                _finish(work / name, file.executable, file.modified)
                yield name, file.modified is not None
        for root in self._bundle.manifest.code:
            members = frozen_members(self._bundle, root)
            with self._bundle.open_code(root) as tar:
                for path, member in members.items():
                    if (name := f"{root.name}/{path}") in names:
                        _extract(tar, member, work / name)
                        yield name, member.modified is not None


@lru_cache(maxsize=1)
def of_bundle(bundle_id: str, store: str) -> FrozenWork:
    return FrozenWork(open_bundle(bundle_id, Store(Path(store))))


def _lend_again(run: Run, at_end: Stamps | None) -> Iterator[str]:
    """Restore the links to the checkout's own files that have vanished."""
    work = run.folder.work
    for name, link, modified in lending.saved(run.whole_folder):
        is_expected = at_end is None or name in at_end
        if link and is_expected and not os.path.lexists(work / name) and _can_be_made(work, name):
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).symlink_to(link)
            os.utime(work / name, (time.time(), modified), follow_symlinks=False)
            yield name


def _extract(tar: TarFile, member: FrozenMember, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if member.header.issym():
        path.symlink_to(member.header.linkname)
    elif content := tar.extractfile(member.header):
        partial = path.with_name(f".{os.urandom(4).hex()}.partial")
        with partial.open("xb") as file:
            shutil.copyfileobj(content, file)
        _finish(partial, bool(member.header.mode & 0o100), member.modified)
        partial.rename(path)


def _finish(path: Path, executable: bool, modified: int | None) -> None:
    status = path.stat()
    if executable:
        path.chmod(status.st_mode | (status.st_mode & 0o444) >> 2)
    if modified is not None:
        os.utime(path, ns=(status.st_atime_ns, modified))


def _can_be_made(work: Path, name: str) -> bool:
    """Never through a link, which a program may have put in a folder's place."""
    folders = (work / folder for folder in Path(name).parents[:-1])
    return not any(folder.is_symlink() or folder.is_file() for folder in folders)


def _stamp(path: Path) -> str | None:
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return f"{status.st_size} {as_seconds(status.st_mtime_ns)}"


def _read(file: Path) -> Stamps | None:
    if not file.exists():
        return None
    fields = os.fsdecode(file.read_bytes()).split("\0")
    return {name.removeprefix("./"): stamp for name, stamp in zip(fields[::2], fields[1::2], strict=False)}
