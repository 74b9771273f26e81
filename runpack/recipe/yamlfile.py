"""Reads YAML as people type it, and points at the line when it is wrong."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from runpack.base.errors import RunpackError
from runpack.recipe.document import Document, Location
from runpack.recipe.values import read_bare, read_bare_key
from runpack.recipe.yaml_loader import Loader

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000  # counted with aliases expanded
MAX_DEPTH = 50


def read(path: Path) -> Document:
    with path.open("rb") as file:
        return parse(file.read(MAX_BYTES + 1), str(path))


def parse(content: bytes, label: str) -> Document:
    if len(content) > MAX_BYTES:
        raise RunpackError(f"{label} is over {MAX_BYTES:,} bytes", "Is it the right file?")
    try:
        root = yaml.compose(content, Loader=Loader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, label) from None
    except yaml.YAMLError:
        raise RunpackError(f"{label} is not plain text", "Save it as UTF-8.") from None
    except RecursionError:
        raise RunpackError(f"{label} is nested more than {MAX_DEPTH} deep") from None
    builder = _Builder(label)
    return Document(label, builder.build(root, ()) if root else {}, builder.lines)


@dataclass
class _Builder:
    label: str
    lines: dict[Location, int] = field(default_factory=dict)
    count: int = 0

    def build(self, node: yaml.Node, at: Location, depth: int = 0) -> Any:
        self.count += 1
        if self.count > MAX_VALUES or depth > MAX_DEPTH:
            raise self._error(node, f"more than {MAX_VALUES:,} values or {MAX_DEPTH} levels, aliases included")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, at, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            self.lines.update({(*at, i): item.start_mark.line + 1 for i, item in enumerate(node.value)})
            return [self.build(item, (*at, i), depth + 1) for i, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        if not node.tag.startswith("tag:yaml.org"):
            raise self._error(node, f"{node.tag} is read as a YAML tag", "Put quotes around the text.")
        return node.value if node.style else read_bare(node.value)

    def _mapping(self, node: yaml.MappingNode, at: Location, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be text", "Templates are written ${{ name }}, with the $.")
            if key.value == "<<" and not key.style:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise self._error(key, "<< takes a mapping")
                    merged = self.build(source, at, depth) | merged
                continue
            if key.value in own:
                first = self.lines[(*at, key.value)]
                raise self._error(key, f'"{key.value}" is given twice', f"Merge it with line {first}.")
            self.lines[(*at, key.value)] = key.start_mark.line + 1
            own[key.value if key.style else read_bare_key(key.value)] = self.build(value, (*at, key.value), depth)
        return merged | own

    def _error(self, node: yaml.Node, problem: str, hint: str = "") -> RunpackError:
        return RunpackError(f"{self.label}:{node.start_mark.line + 1}: {problem}", hint)


def _syntax_error(error: yaml.MarkedYAMLError, label: str) -> RunpackError:
    mark = error.problem_mark
    assert mark is not None
    line = (mark.buffer or "").split("\n")[mark.line : mark.line + 1]
    if "\\t" in str(error.problem):
        hint = "YAML allows no tabs here: use spaces."
    elif "\N{NO-BREAK SPACE}" in (mark.buffer or ""):
        hint = "The file holds no-break spaces, as text copied from a web page does: retype them."
    elif "`" in str(error.problem):
        hint = "Remove the ``` lines of a Markdown code block, or put quotes around the text."
    elif "${{" in "".join(line):
        hint = "Put quotes around a ${{ }} that holds ': ', and check that each is closed."
    elif error.context_mark:
        hint = f"Check the indentation, quotes and brackets from line {error.context_mark.line + 1} on."
    else:
        hint = "Check the indentation, and put quotes around text that holds ': '."
    return RunpackError(f"{label}:{mark.line + 1}: {error.problem}", hint)
