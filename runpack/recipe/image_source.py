"""The `image` key of a recipe."""

from __future__ import annotations

from pydantic import Field

from runpack.recipe.values import Text
from runpack.recipe.yamlfile import Section


class ImageSource(Section):
    source: Text = Field(default="host", alias="from")
