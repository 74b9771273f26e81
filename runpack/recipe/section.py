"""The base of every mapping that people write."""

from __future__ import annotations

from typing import Any

import pydantic

from runpack.base.model import Model
from runpack.recipe.values import BareWord


class Section(Model):
    """A misspelt key is an error, and a key left empty is no key."""

    model_config = pydantic.ConfigDict(extra="forbid")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if not is_blank(value) and value is not None}


def is_blank(value: Any) -> bool:
    return isinstance(value, BareWord) and value == ""
