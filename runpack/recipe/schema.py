"""A recipe as people write it."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from runpack.base.model import Model
from runpack.recipe import sbatch
from runpack.recipe.background import Ready, check_order
from runpack.recipe.image_source import ImageSource
from runpack.recipe.launcher_table import programs_of, unknown_launcher
from runpack.recipe.resources import Count, Line, Natural, OneOrMore, Resources
from runpack.recipe.section import Section, is_blank
from runpack.recipe.values import SWITCHES, Text, Value
from runpack.recipe.words import split_command

_T = TypeVar("_T")
_NOT_WITH_A_SCRIPT = {"command", "steps", "launcher", "requeue", "stall_limit", "configs"}


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} must be {rule}")
        return text

    return AfterValidator(check)


def _launcher(name: str, info: ValidationInfo) -> str:
    """Refuse a name that is not in the table. A saved file is read without one, and checked when it is run."""
    if info.context and name not in info.context:
        raise ValueError(unknown_launcher(name, info.context))
    return name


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


def _filled(value: Any) -> Any:
    if is_blank(value):
        raise ValueError('has no value; fill it in, or write "" for an empty text')
    return value


def _shorthand(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: value if isinstance(value, dict | Section) else {key: value})


Identifier = Annotated[str, _matching(r"[A-Za-z_]\w*", "letters, digits and _, and not start with a digit")]
Label = Annotated[Text, _matching(r"\w[\w.-]{0,99}", "letters, digits, _, . and -")]
LauncherName = Annotated[Text, AfterValidator(_launcher)]
Command = Annotated[tuple[Text, ...], BeforeValidator(_words)]
Filled = Annotated[_T, BeforeValidator(_filled)]
Paths = dict[Identifier, Filled[Text]]
Variables = dict[Identifier, Text]


class Code(Section):
    roots: OneOrMore[Text] = ()
    include: OneOrMore[Text] = ()
    exclude: OneOrMore[Text] = ()


class StepPlace(Model):
    """The keys of a step that say where it runs, and beside what."""

    name: Label
    background: bool = False
    ready: Ready | None = None
    nodes: Count | None = None

    @model_validator(mode="after")
    def _is_awaited_in_background(self) -> StepPlace:
        if self.ready and not self.background:
            raise ValueError("`ready` is for a step that keeps running; add `background: true`, or remove it")
        return self


class WrittenStep(StepPlace, Section):
    command: Command
    launcher: LauncherName | None = None
    when: Text | None = None
    env: Variables = {}


class Requeue(Section):
    signal: Literal["USR1", "USR2", "TERM", "INT", "HUP"] = "USR1"
    before: Annotated[Count, Field(le=65535)] = 120
    limit: Natural = 5

    @field_validator("signal", mode="before")
    @classmethod
    def _any_spelling(cls, name: Any) -> str:
        return str(name).upper().removeprefix("SIG")


class Metric(Section):
    pattern: Text | None = None
    rtol: Annotated[float, Field(ge=0)] = 0.0
    atol: Annotated[float, Field(ge=0)] = 0.0

    @field_validator("pattern")
    @classmethod
    def _has_one_group(cls, pattern: str | None) -> str | None:
        try:
            groups = 1 if pattern is None else re.compile(pattern).groups
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        if groups != 1:
            raise ValueError(r"needs one ( ) around the number, like 'loss=(\S+)'")
        return pattern


class Compare(Section):
    include: OneOrMore[Text] = ()
    exclude: OneOrMore[Text] = ()


class Settings(Section):
    """The keys that mean the same as written and as frozen."""

    params: dict[Identifier, Filled[Value]] = {}
    env: Variables = {}
    secrets: OneOrMore[Identifier] = ()
    resources: Resources = Resources()
    sweep: dict[Identifier, Annotated[tuple[Value, ...], Field(min_length=1)]] = {}
    max_parallel: Count | None = None
    requeue: Requeue | None = None
    stall_limit: Line | None = None
    metrics: dict[Text, Annotated[Metric, _shorthand("pattern")]] = {}
    compare: Annotated[Compare, _shorthand("include")] = Compare()

    @field_validator("resources")
    @classmethod
    def _portable(cls, resources: Resources) -> Resources:
        sbatch.check_portable(resources.options())
        return resources

    @field_validator("requeue", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        if str(value).lower() in SWITCHES:
            return {} if SWITCHES[str(value).lower()] else None
        return value

    @field_validator("stall_limit")
    @classmethod
    def _is_a_time(cls, limit: str | None) -> str | None:
        return limit and sbatch.slurm_time(limit)


class WrittenRecipe(Settings):
    name: Line | None = None
    image: Annotated[ImageSource, _shorthand("from")] = ImageSource()
    code: Annotated[Code, _shorthand("roots")] = Code()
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
