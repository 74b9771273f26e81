"""A recipe as people write it."""

from __future__ import annotations

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo, model_validator

from runpack.recipe.background import check_order
from runpack.recipe.fields import Filled, Identifier, Label, LauncherName, Variables, shorthand
from runpack.recipe.image_source import ImageSource
from runpack.recipe.launcher_table import programs_of
from runpack.recipe.resources import Line, OneOrMore
from runpack.recipe.section import Section
from runpack.recipe.settings import Settings, StepPlace
from runpack.recipe.values import Text, Value
from runpack.recipe.words import split_command

_NOT_WITH_A_SCRIPT = {"command", "steps", "launcher", "requeue", "stall_limit", "configs"}


def _words(command: Any, info: ValidationInfo) -> Any:
    if isinstance(command, str) and "\0" in command:
        raise ValueError("cannot hold a NUL character")
    words = split_command(command, programs_of(info.context or {})) if isinstance(command, str) else command
    if isinstance(words, list) and not (words and words[0]):
        raise ValueError("names no program")
    if isinstance(words, list) and (setting := re.match(r"([A-Za-z_]\w*)=", str(words[0]))):
        raise ValueError(f"starts with a variable; move {setting[1]} to env")
    return words


def _split(arguments: Any) -> Any:
    return split_command(arguments, ()) if isinstance(arguments, str) else arguments


Command = Annotated[tuple[Text, ...], BeforeValidator(_words)]
Paths = dict[Identifier, Filled[Text]]


class Code(Section):
    roots: OneOrMore[Text] = ()
    include: OneOrMore[Text] = ()
    exclude: OneOrMore[Text] = ()


class WrittenStep(StepPlace, Section):
    command: Command
    launcher: LauncherName | None = None
    when: Text | None = None
    env: Variables = {}


class WrittenRecipe(Settings):
    name: Line | None = None
    image: Annotated[ImageSource, shorthand("from")] = ImageSource()
    code: Annotated[Code, shorthand("roots")] = Code()
    workdir: Text | None = None
    isolated: bool = False
    launcher: LauncherName | None = None
    command: Command | None = None
    script: Text | None = None
    arguments: Annotated[tuple[Text, ...], BeforeValidator(_split)] = ()  # of the script
    steps: tuple[WrittenStep, ...] = ()
    configs: dict[Label, Filled[Value]] = {}
    inputs: Paths = {}
    outputs: Paths = {}
    mounts: Paths = {}

    @model_validator(mode="after")
    def _consistent(self) -> WrittenRecipe:
        if self.script and (keys := sorted(self.model_fields_set & _NOT_WITH_A_SCRIPT)):
            raise ValueError(f"a script has no use for {keys[0]}, as it says that itself; keep one of the two")
        if self.arguments and not self.script:
            raise ValueError("arguments are those of a script; write these into the command")
        if not self.script and bool(self.command) == bool(self.steps):
            raise ValueError("give either command or steps, such as `command: train.py --lr 1e-4`")
        _unique([step.name for step in self.steps], "steps")
        check_order(self.steps)
        _unique([*self.params, *self.inputs, *self.outputs, *self.mounts], "params, inputs, outputs and mounts")
        _unique([*self.sweep, *self.inputs, *self.outputs, *self.mounts], "sweep, inputs, outputs and mounts")
        _unique([*self.env, *dict.fromkeys(self.secrets)], "env and secrets")
        return self


def _unique(names: list[str], where: str) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f'"{repeated[0]}" is used twice among {where}; rename or remove one')
