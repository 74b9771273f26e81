"""Checks what a person wrote, in a file or as flags, and points at the place when it is wrong."""

from __future__ import annotations

import typing
from dataclasses import dataclass, field
from typing import Any

import pydantic

from runpack.base.errors import RunpackError, suggest
from runpack.base.model import ModelT

Location = tuple[str | int, ...]


@dataclass(frozen=True)
class Document:
    label: str
    data: Any
    lines: dict[Location, int] = field(default_factory=dict)

    def where(self, *location: str | int) -> str:
        """Such as `runpack.yaml:7: resources.time`."""
        known = self._known_part(location)
        line = f":{self.lines[known]}" if known in self.lines else ""
        return f"{self.label}{line}" + (f": {'.'.join(map(str, known))}" if known else "")

    def validate(self, schema: type[ModelT], context: object = None) -> ModelT:
        """The data as a model, or an error that names the line. `context` is for the model's validators."""
        try:
            return schema.model_validate(self.data, context=context)
        except pydantic.ValidationError as failure:
            # A misspelt key also makes the right one missing; the misspelling is the better message.
            error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        location, where = error["loc"], self.where(*error["loc"])
        if error["type"] == "extra_forbidden":
            raise RunpackError(f"{where}: unknown key", suggest(str(location[-1]), _keys_at(schema, location)))
        if error["type"] == "missing":
            raise RunpackError(f'{where}: "{location[-1]}" is missing', "See docs/recipes.md for every key.")
        if error["type"] in ("model_type", "dict_type"):
            raise RunpackError(f"{where}: expected `key: value` lines", "Check the space after each colon.")
        if error["type"] == "tuple_type":
            raise RunpackError(f"{where}: expected a list", "Write it as [a, b], or as lines that start with `- `.")
        problem = error["msg"].removeprefix("Value error, ").replace("Input should be", "expected", 1)
        raise RunpackError(f"{where}: {problem}")

    def _known_part(self, location: Location) -> Location:
        if not self.lines:
            return location
        while location and location not in self.lines:
            location = location[:-1]
        return location


def _keys_at(schema: type[pydantic.BaseModel], location: Location) -> list[str]:
    for part in location[:-1]:
        if part in schema.model_fields:
            schema = next(_models_in(schema.model_fields[str(part)].annotation), schema)
    return list(schema.model_fields)


def _models_in(annotation: Any) -> typing.Iterator[type[pydantic.BaseModel]]:
    if isinstance(annotation, type(pydantic.BaseModel)):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)
