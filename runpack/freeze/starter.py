"""The commented recipe that `runpack init` writes."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import resources

import yaml

from runpack.freeze.resolve import resolve
from runpack.launchers import LAUNCHERS
from runpack.recipe import draft
from runpack.recipe.words import join_command


def starter_recipe(command: Sequence[str]) -> str:
    words = list(command) or ["python", "train.py"]
    resolve(draft.from_command_line({"command": words}, LAUNCHERS))  # refuses what `build` would
    template = resources.files("runpack.freeze").joinpath("starter.yaml").read_text()

    line = yaml.safe_dump({"command": join_command(words)}, width=10_000, allow_unicode=True).strip()
    others = ", ".join(name for name in LAUNCHERS if f"launcher: {name} " not in template)
    return template.replace("OTHER_LAUNCHERS", others).replace("command: COMMAND", line)
