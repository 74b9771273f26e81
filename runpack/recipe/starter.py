"""The commented recipe that `runpack init` writes."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import resources

import yaml

from runpack.recipe import draft
from runpack.recipe.resolve import resolve
from runpack.recipe.words import join_command


def starter_recipe(command: Sequence[str]) -> str:
    words = list(command) or ["python", "train.py"]
    resolve(draft.from_command_line({"command": words}))  # refuses what `build` would
    template = resources.files("runpack.recipe").joinpath("starter.yaml").read_text()

    line = yaml.safe_dump({"command": join_command(words)}, width=10_000, allow_unicode=True).strip()
    return template.replace("command: COMMAND", line)
