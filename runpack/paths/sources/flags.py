"""The paths that a run's own flags name."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from runpack.base.files import is_within
from runpack.paths import classify, discover, filetypes
from runpack.paths.need import FLAGS, Need
from runpack.paths.sources.context import RunContext


def needs(run: RunContext) -> list[Need]:
    """The paths in its parameters, arguments and variables (the site's too), and in the configs that those name."""
    workdir, frozen = Path(run.bundle.recipe.workdir), run.bundle.manifest.frozen_points
    words = [*run.flags.params.values(), *run.flags.env.values(), *run.flags.arguments, *run.site.env.values()]
    words += run.flags.command
    named = discover.through_configs(discover.in_words(words, workdir), workdir, functools.partial(_read_config, run))
    # In the frozen code no folder is mounted for a prefix, so each of its files is a need.
    in_frozen = [path for path in named if any(is_within(path, point) for point in frozen)]
    files = [file for path in in_frozen for file in classify.existing_files(path)]
    return [Need(path, FLAGS) for path in (*named, *files)]


def _read_config(run: RunContext, path: Path) -> bytes | None:
    """A config as the run will see it. Warns if that is a frozen copy, and the live file differs."""
    if not run.view.is_frozen(str(path)):
        return discover.read_config(path)
    content = run.view.read(str(path))
    if content is not None and os.access(path, os.R_OK) and path.is_file() and path.read_bytes() != content:
        run.reporter.warn(
            f"{path} has changed since the build, and the run gets the frozen one. To use it, build again."
        )
    return content if filetypes.is_small_config(path) or not path.exists() else None
