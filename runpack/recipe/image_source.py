"""The `image` key of a recipe."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, model_validator

from runpack.recipe.resources import Line, OneOrMore
from runpack.recipe.section import Section
from runpack.recipe.values import Text


class ImageSource(Section):
    source: Text = Field(default="host", alias="from")
    system: Literal["whole", "minimal"] | None = None  # of the host; by default as RUNPACK_SYSTEM says, or whole
    with_: OneOrMore[Line] = Field(default=(), alias="with")  # the host's programs and paths to freeze in any case
    args: dict[Line, Text] = {}  # of a Dockerfile or a definition file
    context: Text | None = None  # where its relative paths start; by default its own folder
    overlay: Text | None = None
    activate: Text | None = None  # a script inside the image, or commands that start with `source`
    requirements: Text | None = None

    @model_validator(mode="after")
    def _host_stands_alone(self) -> ImageSource:
        of_the_host = {"system", "with_"}
        if self.source != "host" and (keys := sorted(self.model_fields_set & of_the_host)):
            raise ValueError(f"{keys[0].rstrip('_')} chooses among this machine's files, so it needs `from: host`")
        if self.source == "host" and (keys := sorted(self.model_fields_set - {"source", *of_the_host})):
            raise ValueError(f"{keys[0]} needs an image to start from, such as `from: docker://python:3.12`")
        return self
