"""Tells what a build made of each path and variable, so that nothing is decided in silence."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from runpack.bundle.code import GitState
from runpack.bundle.manifest import Manifest
from runpack.bundle.paths import HostPath
from runpack.capture import variables
from runpack.files import is_within
from runpack.recipe.frozen import Recipe
from runpack.report import Reporter, counted
from runpack.workflows.survey import Survey

_LISTED = 20
_FATES = {
    "input": "input, read-only",
    "output": "output; each run gets its own",
    "mount": "shared and writable",
    "existing": "in place and writable",
    "prefix": "a prefix of files, in place and writable",
    "missing": "missing; reached through {source}",
    "absent": "not on this machine; mounted if it exists when the bundle is run",
}


def fate(path: HostPath) -> str:
    return _FATES[path.kind].format(source=path.source)


def describe(manifest: Manifest, recipe: Recipe, survey: Survey, reporter: Reporter) -> None:
    def listing(found: Iterable[Path]) -> str:
        names = [os.path.relpath(p, recipe.workdir) if is_within(p, recipe.workdir) else str(p) for p in found]
        return ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else "")

    for root in manifest.code:
        reporter.note(f"code: {root.mount_points[0]} ({counted(root.file_count, 'file')}, {git_summary(root.git)})")
    if frozen := [*survey.code.frozen_extras, *survey.files]:
        reporter.note(f"also frozen: {listing(frozen)}")
    for path in manifest.paths:
        reporter.note(f"path {path.name}: {path.path} ({fate(path)})")
    for reason in dict.fromkeys(left.reason for left in survey.code.left_out):
        left_out = (left.path for left in survey.code.left_out if left.reason == reason)
        reporter.note(f"left out ({reason}): {listing(left_out)}")
    for verdict, names in variables.verdicts(os.environ, recipe.env, recipe.secrets).items():
        reporter.note(f"variables {', '.join(names)}: {verdict}")
    for name, value in recipe.env.items():
        if value.startswith("$") and "/" in value and not value.startswith(("${{", "$(")):
            reporter.warn(
                f"{name} is set to the text {value}, as no shell expands it. "
                "Declare the folder under `mounts`, and write ${{ its_name }}."
            )


def git_summary(git: GitState | None) -> str:
    if not git:
        return "no git"
    parts = [f"{git.branch or 'detached'} at {git.commit[:10]}" if git.commit else "no commit yet"]
    parts += ["uncommitted changes"] if git.dirty else []
    parts += [counted(len(git.unpushed), "unpushed commit")] if git.unpushed else []
    return ", ".join(parts)
