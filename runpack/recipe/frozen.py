"""A recipe with every default resolved: recipe.json. Its paths are in the manifest."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from runpack.base.model import AbsolutePath, Model
from runpack.recipe.fields import Label, LauncherName, Variables
from runpack.recipe.launch_script import LaunchScript
from runpack.recipe.resources import Count, Line
from runpack.recipe.settings import Settings, StepPlace
from runpack.recipe.values import Text, Value


class Total(Model):
    """How many processes a launcher was told to start on all nodes together."""

    processes: Count
    is_from_config: bool = False
    is_divided: bool = True  # over a run's nodes; not where the recipe also gives a number for each node

    @property
    def origin(self) -> str:
        return "the launcher's config" if self.is_from_config else "the command"


class Step(StepPlace):
    launcher: LauncherName
    launcher_options: tuple[Text, ...] = ()  # the user's own flags, less those about topology
    command: Annotated[tuple[Text, ...], Field(min_length=1)]  # what each process runs
    passes_local_rank: bool = False  # as deepspeed and torch.distributed.launch do, after the script
    when: Text | None = None
    env: Variables = {}
    total: Total | None = None

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A recipe that does not use them keeps the bundle id that it had before they existed."""
        optional = ("background", "ready", "nodes", "total")
        return {key: value for key, value in dump(self).items() if value or key not in optional}


class Config(Model):
    """A file rendered for each run, from either a text or a structure."""

    text: str | None = None
    data: Value = None


class Recipe(Settings):
    name: Line
    workdir: AbsolutePath
    isolated: bool = True  # a bundle that does not say so had its paths resolved for that view
    steps: Annotated[tuple[Step, ...], Field(min_length=1)]
    configs: dict[Label, Config] = {}
    script: LaunchScript | None = None  # which its one step runs
