"""The parts of a recipe that are the same as written and as frozen."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from runpack.base.model import Model
from runpack.recipe import sbatch
from runpack.recipe.background import Ready
from runpack.recipe.fields import Filled, Identifier, Label, Variables, shorthand
from runpack.recipe.resources import Count, Line, Natural, OneOrMore, Resources
from runpack.recipe.section import Section
from runpack.recipe.values import SWITCHES, Text, Value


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
    metrics: dict[Text, Annotated[Metric, shorthand("pattern")]] = {}
    compare: Annotated[Compare, shorthand("include")] = Compare()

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
