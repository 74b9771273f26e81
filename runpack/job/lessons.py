"""What a project's runs have missed or loaded unfrozen, kept for its next builds.

Only runs of bundles that the user built teach anything. Like the list of those, this is kept outside the store.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import platformdirs

from runpack.base.errors import RunpackError
from runpack.base.files import write_atomically
from runpack.base.git import enclosing_repository
from runpack.base.model import Model
from runpack.bundle.manifest import parse_saved
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder


class Lesson(Model):
    kind: Literal["program", "software", "unfrozen"]
    path: str  # of a program, its name
    run: str


class Lessons(NamedTuple):
    """A folder with a file for each lesson, and a link to each run that may still add some."""

    path: Path

    @classmethod
    def of(cls, workdir: str | Path) -> Lessons:
        real = Path(os.path.realpath(workdir))
        return cls(platformdirs.user_state_path("runpack") / "projects" / _key(str(enclosing_repository(real) or real)))

    def expect(self, run: Run) -> None:
        with contextlib.suppress(OSError):  # a full home must not fail a run
            self._link(run).parent.mkdir(parents=True, exist_ok=True)
            self._link(run).unlink(missing_ok=True)
            self._link(run).symlink_to(run.whole_folder.path)

    def expected(self) -> Iterator[RunFolder]:
        """Those whose folders are gone are dropped."""
        for link in sorted(self.path.glob("runs/*")):
            if (folder := RunFolder(link.readlink())).record.is_file():
                yield folder
            else:
                link.unlink(missing_ok=True)

    def dismiss(self, run: Run) -> None:
        with contextlib.suppress(OSError):
            self._link(run).unlink()

    def learn(self, run: Run, lessons: Iterable[Lesson]) -> None:
        """Nothing is taken from a run that was not expected, such as one out of an archive."""
        with contextlib.suppress(OSError):
            for lesson in lessons if self._link(run).samefile(run.whole_folder.path) else ():
                if not (file := self.path / f"{_key(lesson.path)}.json").exists():
                    write_atomically(file, lesson.to_json())

    def read(self) -> Iterator[Lesson]:
        for file in sorted(self.path.glob("*.json")):
            with contextlib.suppress(RunpackError, OSError):
                yield parse_saved(Lesson, file.read_bytes(), str(file))

    def _link(self, run: Run) -> Path:
        return self.path / "runs" / run.record.whole_id


def _key(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
