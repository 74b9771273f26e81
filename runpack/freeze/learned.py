"""Sorts what a project's earlier runs missed or loaded unfrozen into what a build must take."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from runpack.base.hostpath import holds_home
from runpack.base.report import Reporter
from runpack.base.walk import Tree
from runpack.freeze.image.host import distribution
from runpack.job.lessons import Lesson, Lessons
from runpack.paths import filetypes

_LISTED = 20
_MOST_ENTRIES = 20_000  # of a package's folder


@dataclass(frozen=True)
class Learned:
    software: list[str] = field(default_factory=list)  # programs and paths, as under `image.with`
    packages: list[Path] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)


def learned(workdir: Path, takes_software: bool, reporter: Reporter) -> Learned:
    """What the host still has of it. `takes_software` is false where the image is not the host's."""
    project, found = Lessons.of(workdir), Learned()
    if any(project.expected()):
        from runpack.job import findings  # slow to load, and mostly every run has been looked at

        findings.catch_up(project)
    taken = []
    for lesson in sorted(project.read(), key=lambda lesson: lesson.path):
        path = Path(lesson.path)
        if _is_software(lesson):
            if not (takes_software and _may_take_software(lesson)):
                continue
            found.software.append(lesson.path)
        elif filetypes.is_package(lesson.path) and not holds_home(path):
            found.packages.append(path)
        elif os.path.isfile(path) and os.access(path, os.R_OK):
            if is_private(path):
                reporter.warn(f"run {lesson.run} loaded {path}, which may hold a credential, and so is not frozen.")
                continue
            found.files.append(path)
            if takes_software and _is_of_a_prefix(path):  # the image takes all of that, or leaves the file to us
                found.software.append(lesson.path)
        else:
            continue
        taken.append(lesson.path)
    if taken:
        more = f" and {len(taken) - _LISTED:,} more" if len(taken) > _LISTED else ""
        reporter.note(f"needed by earlier runs: {', '.join(taken[:_LISTED])}{more} (noted in {project.path})")
    return found


def is_private(file: Path) -> bool:
    return filetypes.is_private(file) or filetypes.gives_password(file)


def sources_in(package: Path) -> Iterator[Path]:
    for found, _ in zip(Tree(str(package)).walk(follow_links=False), range(_MOST_ENTRIES), strict=False):
        file = Path(found.location)
        if filetypes.is_source(file.name) and file.is_file() and not file.is_symlink() and not is_private(file):
            yield file


def _is_software(lesson: Lesson) -> bool:
    is_large = os.path.isfile(lesson.path) and os.path.getsize(lesson.path) > filetypes.LARGE_FILE_BYTES
    return lesson.kind != "unfrozen" or is_large or filetypes.is_environment(lesson.path)


def _is_of_a_prefix(file: Path) -> bool:
    return file.parent.name in ("bin", "sbin") or (file.parent.name in ("lib", "lib64") and ".so" in file.suffixes)


def _may_take_software(lesson: Lesson) -> bool:
    if lesson.kind == "program":
        return bool(shutil.which(lesson.path))
    real = Path(os.path.realpath(lesson.path))
    if not real.exists() or lesson.kind == "unfrozen":
        return real.exists()
    is_open = real.stat().st_mode & stat.S_IROTH and all(up.stat().st_mode & stat.S_IXOTH for up in real.parents)
    is_the_sites = str(real).startswith(("/etc/", "/var/lib/")) and not distribution.is_public(str(real))
    is_secret = is_private(real) if real.is_file() else filetypes.is_credential_folder(real.name)
    return bool(is_open) and not (is_the_sites or is_secret)
