"""The paths that a recipe declares, and those that it only mentions."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runpack.base import hostpath
from runpack.base.errors import RunpackError
from runpack.job.plan.params import sweep_points
from runpack.job.plan.render import Facts, render
from runpack.paths import classify, discover
from runpack.paths.need import RECIPE, Access, Need
from runpack.recipe.command import script_of
from runpack.recipe.draft import Draft
from runpack.recipe.frozen import Recipe
from runpack.runs.record import Shape

_DECLARING_KEYS = {"inputs": Access.READ, "outputs": Access.WRITE_OWN, "mounts": Access.WRITE_SHARED}


@dataclass(frozen=True)
class Mentions:
    """What a recipe names, over all of its steps and points."""

    paths: list[Path]
    scripts: list[Path]
    import_folders: list[Path]
    entered: list[Path] = field(default_factory=list)  # the projects in which a launch script starts programs
    sourced: list[Path] = field(default_factory=list)  # the files that it reads as commands


def declared_paths(draft: Draft) -> list[Need]:
    """The recipe's inputs, outputs and mounts, each checked against the host."""
    found = []
    for key, access in _DECLARING_KEYS.items():
        for name, text in getattr(draft.written, key).items():
            path, where = draft.path(text, key, name), draft.document.where(key, name)
            if access is Access.READ and not os.path.exists(path):
                raise RunpackError(f"{where}: {path} does not exist", "Correct the path, or fetch the data first.")
            if access is Access.WRITE_OWN and os.path.isfile(path):
                raise RunpackError(f"{where}: {path} is a file", "An output is a folder; name the one that holds it.")
            if classify.is_system(path):
                raise RunpackError(f"{where}: {path} belongs to the image, so nothing can be mounted there")
            found.append(Need(path, RECIPE, access, name))
    for first in found:
        if twin := next((need for need in found if need.real_path == first.real_path and need is not first), None):
            raise RunpackError(f'"{first.name}" and "{twin.name}" are both {first.path}', "Declare it once.")
    return found


def find_mentions(recipe: Recipe, declared: Sequence[Need]) -> Mentions:
    """Find what the recipe names by rendering it as a run would, which also finds mistakes in its templates."""
    workdir, wish = Path(recipe.workdir), recipe.resources
    words: dict[str, None] = {}
    texts: dict[str, None] = {}
    scripts: dict[str, None] = {}
    imports: dict[str, None] = {}

    def noting_glob(pattern: str) -> list[str]:
        words[discover.fixed_part(pattern)] = None
        return sorted(glob.glob(pattern, root_dir=workdir, recursive=True)) or [pattern]

    gpus = wish.gpus_per_node or 0
    shape = Shape(nodes=wish.nodes or 1, gpus_per_node=gpus, procs_per_node=wish.procs_per_node or gpus or 1)
    facts = Facts("00000000", shape, 86400, {need.name: str(need.path) for need in declared}, noting_glob)
    # A step that is skipped by default may be asked for later.
    steps = list(recipe.steps)
    if any(step.when for step in steps):
        steps += [step.model_copy(update={"when": None}) for step in steps]
    for point in sweep_points(recipe, {}):
        rendered = render(recipe, steps, facts, point, {})
        texts.update(dict.fromkeys(rendered.configs.values()))
        for step in rendered.steps:
            env = dict(step.env)
            imports.update(dict.fromkeys(filter(None, env.pop("PYTHONPATH", "").split(":"))))
            words.update(dict.fromkeys([*step.command, *step.launcher_options, *env.values()]))
            if script := script_of(step.command):
                scripts[script] = None
    named = [*discover.in_words(words, workdir), *(p for t in texts for p in discover.in_config(t, workdir))]
    return Mentions(
        paths=discover.through_configs(named, workdir),
        scripts=[hostpath.absolute(script, workdir) for script in scripts if "\0" not in script],
        import_folders=[hostpath.absolute(folder, workdir) for folder in imports if "\0" not in folder],
    )
