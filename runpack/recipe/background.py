"""The rules for steps that run in the background, beside the steps after them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Protocol

from pydantic import field_validator, model_validator

from runpack.recipe import sbatch
from runpack.recipe.resources import Count
from runpack.recipe.section import Section
from runpack.recipe.values import Text


class _Step(Protocol):
    name: str
    background: bool


class Ready(Section):
    """How to tell that a background step can be used. Every test that is given must pass."""

    port: Text | None = None
    http: Text | None = None  # a path on the step's port that must answer with success
    log: Text | None = None  # a text or regular expression in its output
    timeout: Count = 1800  # seconds

    @field_validator("timeout", mode="before")
    @classmethod
    def _in_seconds(cls, value: Any) -> Any:
        if not isinstance(value, str) or value.isdecimal():
            return value
        try:
            return sbatch.seconds_in(value)
        except ValueError:
            raise ValueError(f'"{value}" is not a time; write seconds, or a time like 10m') from None

    @field_validator("http")
    @classmethod
    def _is_a_path(cls, path: str | None) -> str | None:
        if path is not None and not path.startswith("/"):
            raise ValueError("must be only the path, like /health; the step's own host and port are used")
        return path

    @model_validator(mode="before")
    @classmethod
    def _is_a_mapping(cls, data: Any) -> Any:
        if not isinstance(data, dict | Ready):
            raise ValueError('write what to wait for, like {port: "${{ port }}"} or {log: listening}')
        return data

    @model_validator(mode="after")
    def _tests_something(self) -> Ready:
        if not (self.port or self.http or self.log):
            raise ValueError("give a port, http or log to wait for")
        return self


def check_order(steps: Sequence[_Step]) -> None:
    """Raise ValueError unless each background step has a step to serve."""
    if steps and all(step.background for step in steps):
        raise ValueError(
            "every step has `background`, so the job would end at once; add a step that uses them, or remove it"
        )
    if steps and steps[-1].background:
        raise ValueError(
            f'the background step "{steps[-1].name}" is the last, so it would be stopped as it starts; '
            "move it above the steps that use it"
        )
    if any(step.background and step.name == "main" for step in steps):
        raise ValueError('a background step cannot be named "main", which stands for the log of the whole job')


def is_port(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,5}", text)) and 0 < int(text) < 65536
