"""Adds keys to a site file, and leaves the rest of its text as it is, comments included."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from runpack.base.errors import RunpackError
from runpack.recipe import yamlfile
from runpack.recipe.site import Site
from runpack.recipe.values import read_bare
from runpack.recipe.yaml_loader import Loader

_REPLACED = "nodes_see"  # the one key that is runpack's to rewrite


@dataclass(frozen=True)
class Addition:
    file: Path
    keys: Mapping[str, Any]  # those under `resources` join the file's own

    @property
    def text(self) -> str:
        return _block(self.keys, "")

    def write(self) -> None:
        """In place, so that a link, the file's owner and its readers stay. It grows before any of it changes."""
        try:
            old = self.file.read_bytes() if self.file.exists() else b""
            content = self._added_to(old)
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with self.file.open("ab") as file:
                file.write(b"\n" * (len(content) - len(old)))
            with self.file.open("r+b") as file:
                file.write(content)
                file.truncate()
        except OSError as error:
            hint = "Add the lines above to a copy of it, and name that with --site."
            raise RunpackError(f"cannot write {self.file}: {error.strerror}", hint) from None

    def _added_to(self, old: bytes) -> bytes:
        """The result is read back, so that no layout of the file can make it say something else."""
        wanted = dict(yamlfile.parse(old, str(self.file)).data or {})
        for key, value in self.keys.items():
            own = wanted.get(key)
            wanted[key] = {**own, **value} if key != _REPLACED and isinstance(own, dict) else value
        try:
            text = old.decode("utf-8-sig")
            for key, value in self.keys.items():
                text = _with_key(text, key, value)
            document = yamlfile.parse(text.encode(), str(self.file))
            document.validate(Site)
            if document.data == wanted:
                return text.encode()
        except (RunpackError, UnicodeError, yaml.YAMLError):
            pass
        raise RunpackError(f"cannot add to {self.file} without changing what it says", "Add the lines above by hand.")


def _with_key(text: str, key: str, value: Any) -> str:
    root = yaml.compose(text, Loader=Loader)
    if not isinstance(root, yaml.MappingNode):
        return _on_a_new_line(text) + _block({key: value}, "")
    for name, node in root.value:
        if name.value != key:
            continue
        if key != _REPLACED and isinstance(node, yaml.MappingNode):
            return _with_entries(text, node, value)
        end = _end_of(node) if node.value != "" else text.index(":", name.end_mark.index) + 1
        indent = " " * name.start_mark.column
        entry = _flow({key: value})[1:-1] if root.flow_style else _block({key: value}, indent).strip()
        return text[: name.start_mark.index] + entry + text[end:]
    if root.flow_style:
        return _with_entries(text, root, {key: value})
    end = root.end_mark.index  # before a closing `...`
    return _on_a_new_line(text[:end]) + _block({key: value}, " " * root.start_mark.column) + text[end:]


def _with_entries(text: str, mapping: yaml.MappingNode, entries: Mapping[str, Any]) -> str:
    """They go first, where the place is certain."""
    if not mapping.value:
        return text[: mapping.start_mark.index] + _flow(entries) + text[mapping.end_mark.index :]
    first = mapping.value[0][0].start_mark
    indent = " " * first.column
    new = f"{_flow(entries)[1:-1]}, " if mapping.flow_style else _block(entries, indent).lstrip() + indent
    return text[: first.index] + new + text[first.index :]


def _end_of(node: yaml.Node) -> int:
    """A block's own end lies after the comments that follow it."""
    is_block = isinstance(node, yaml.MappingNode) and not node.flow_style
    return _end_of(node.value[-1][1]) if is_block else int(node.end_mark.index)


def _on_a_new_line(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"


def _block(keys: Mapping[str, Any], indent: str) -> str:
    return "".join(
        f"{indent}{_flow(key)}:"
        + (f"\n{_block(value, indent + '  ')}" if isinstance(value, dict) and value else f" {_flow(value)}\n")
        for key, value in keys.items()
    )


def _flow(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, bool):
        return str(value).lower()
    if re.fullmatch(r"[A-Za-z/][\w./-]*", value, re.ASCII) and type(read_bare(value)) is str:
        return str(value)
    return yaml.safe_dump(str(value), default_style='"', width=1 << 30).strip()
