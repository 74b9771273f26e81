"""Tells what a build made of each path and variable, so that nothing is decided in silence."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from runpack.base.files import is_within
from runpack.base.hostpath import holds_home, unfollowed
from runpack.base.report import Reporter, counted, human_size
from runpack.bundle.code import GitState
from runpack.bundle.image import Image
from runpack.bundle.manifest import Manifest
from runpack.bundle.path_kinds import kind_of
from runpack.bundle.paths import HostPath
from runpack.freeze.code.worktree import ROUTINE_REASONS
from runpack.freeze.survey import Survey
from runpack.paths.classify import PRIVATE_FOLDERS
from runpack.recipe.frozen import Recipe

_LISTED = 20
_LISTED_BRIEFLY = 5


def fate(path: HostPath) -> str:
    """What a run does with `path`, in words."""
    return kind_of(path).wording.format(source=path.source)


def describe(manifest: Manifest, recipe: Recipe, survey: Survey, reporter: Reporter) -> None:
    """Report the code, paths and variables of a build, and warn of what may surprise."""

    def listing(found: Iterable[Path], most: int = _LISTED) -> str:
        names = [os.path.relpath(p, recipe.workdir) if is_within(p, recipe.workdir) else str(p) for p in found]
        return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")

    for root in manifest.code:
        reporter.note(f"code: {root.mount_points[0]} ({counted(root.file_count, 'file')}, {git_summary(root.git)})")
    reporter.note(f"image: {_image_summary(manifest.image)}")
    if frozen := [*survey.code.frozen_extras, *survey.files]:
        reporter.note(f"also frozen: {listing(frozen)}")
    private = set(survey.code.private)
    said_below = private & {left.path for left in survey.code.left_out}
    paths = [path for path in manifest.paths if Path(path.path) not in said_below]
    crowd = [path for path in paths if _is_whole_in_place(path) and not path.required][_LISTED:]
    in_crowd = {path.path for path in crowd}
    if data := [Path(path.path) for path in paths if not kind_of(path).is_optional]:
        reporter.note(f"data and outputs, not frozen: {listing(data, _LISTED_BRIEFLY)}")
    for path in paths:
        if path.path not in in_crowd:
            reporter.detail(f"path {path.name}: {path.path} ({fate(path)})")
    if crowd:
        reporter.detail(f"also {fate(crowd[0])}: {listing(Path(path.path) for path in crowd)}")
    for reason in dict.fromkeys(left.reason for left in survey.code.left_out):
        left_out = [left.path for left in survey.code.left_out if left.reason == reason]
        in_place = "; used in place" if private.intersection(left_out) else ""
        tell = reporter.detail if reason in ROUTINE_REASONS else reporter.note
        tell(f"left out ({reason}): {listing(left_out)}{in_place}")
    for warning in _surprises(manifest, recipe, survey):
        reporter.warn(warning)


def _image_summary(image: Image) -> str:
    origin = os.path.dirname(os.path.dirname(image.python)) if image.source == "host" else image.source
    size = human_size(sum(blob.size for blob in image.blobs))
    return f"{origin} (Python {image.python_version}, {counted(len(image.packages), 'package')}, {size})"


def _surprises(manifest: Manifest, recipe: Recipe, survey: Survey) -> Iterator[str]:
    """Where a run will not see what its author may expect."""
    for path in manifest.paths:
        if kind_of(path).is_discovered and not kind_of(path).is_optional:
            holds_code = any(is_within(root.mount_points[0], path.source) for root in manifest.code)
            if recipe.isolated and (holds_code or holds_home(Path(path.source))):
                yield (
                    f"to reach {path.path}, a run sees all of {path.source}, and only the frozen folders in it are "
                    f"frozen. To show it less, declare the path: --output {path.name}={path.path}, or --input."
                )
    left_out = {left.path for left in survey.code.left_out}.difference(survey.code.in_place)
    for named in survey.named:
        if str(named) in PRIVATE_FOLDERS:
            yield f"{named} is private to each job, and is emptied when it ends. Write results below ${{{{ output }}}}."
        elif not recipe.isolated:
            continue
        elif {named.resolve(), unfollowed(named)} & left_out and named.is_dir() and any(named.iterdir()):
            yield f"each run starts without {named}. If the program reads it, add --input {named.name}={named}."
        elif is_within(named, f"{recipe.workdir}/~"):
            tail = os.path.relpath(named, recipe.workdir)
            yield f"a config names {tail}, but a run has a home of its own. Write the path in full."
    for name, value in recipe.env.items():
        if value.startswith("$") and "/" in value and not value.startswith(("${{", "$(")):
            yield (
                f"{name} is set to the text {value}, as no shell expands it. "
                "Declare the folder under `mounts`, and write ${{ its_name }}."
            )


def _is_whole_in_place(path: HostPath) -> bool:
    return kind_of(path).is_discovered and kind_of(path).is_whole


def git_summary(git: GitState | None) -> str:
    if not git:
        return "no git"
    parts = [f"{git.branch or 'detached'} at {git.commit[:10]}" if git.commit else "no commit yet"]
    parts += ["uncommitted changes"] if git.dirty else []
    parts += [counted(len(git.unpushed), "unpushed commit")] if git.unpushed else []
    return ", ".join(parts)
