"""The recipe that a build starts from: a file, the command after `--`, or both, with the flags on top."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from runpack.base import hostpath
from runpack.base.errors import RunpackError
from runpack.recipe import yamlfile
from runpack.recipe.default import DEFAULT_NAMES, find_default
from runpack.recipe.document import Document
from runpack.recipe.launcher_table import LauncherTable
from runpack.recipe.schema import WrittenRecipe


@dataclass(frozen=True)
class Draft:
    """A valid written recipe, with what is needed to find its files and to point at its lines."""

    written: WrittenRecipe
    document: Document
    folder: Path
    text: bytes

    def path(self, text: str, *location: str | int) -> Path:
        return hostpath.expand(text, self.folder, self.document.where(*location))

    @property
    def workdir(self) -> Path:
        return self.path(self.written.workdir or ".", "workdir")


def from_file(file: Path, changes: Mapping[str, Any], launchers: LauncherTable, verb: str = "build") -> Draft:
    if file.is_dir():
        file = find_default(file) or file / DEFAULT_NAMES[0]
    if not file.is_file():
        raise RunpackError(
            f"there is no recipe at {file}",
            f"Give the command after --, as in `runpack {verb} -- torchrun train.py`, or write one: runpack init",
        )
    with file.open("rb") as stream:
        text = stream.read(yamlfile.MAX_BYTES + 1)
    if text.startswith(b"#!") or b"\n#SBATCH" in b"\n" + text:
        raise RunpackError(
            f"{file} is a launch script, not a recipe",
            f"Freeze it as it is: runpack {verb} --script {file}. Or convert it: runpack import {file}",
        )
    document = yamlfile.parse(text, str(file))
    if changes and isinstance(document.data, dict):
        document = Document(document.label, _changed(document.data, changes), document.lines)
        text += b"\n# Changed on the command line:\n" + b"".join(
            b"#   " + row for row in _dump(changes).splitlines(True)
        )
    folder = hostpath.absolute(file, hostpath.current_folder()).parent
    return Draft(document.validate(WrittenRecipe, launchers), document, folder, text)


def from_command_line(keys: Mapping[str, Any], launchers: LauncherTable) -> Draft:
    document = Document("the command line", dict(keys))
    return Draft(document.validate(WrittenRecipe, launchers), document, hostpath.current_folder(), _dump(keys))


def typed_paths(key: str, named: Mapping[str, str | os.PathLike[str]]) -> dict[str, str]:
    """Paths from flags, as a recipe would hold them under `key`."""
    return {name: str(hostpath.typed(text, f"{key}.{name}")).replace("$", "$$") for name, text in named.items()}


def _changed(data: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(data)
    for key, value in changes.items():
        old = merged.get(key)
        if isinstance(value, dict) and isinstance(old, dict):
            value = old | value
        elif key == "secrets" and old and isinstance(old, Sequence):
            value = [*([old] if isinstance(old, str) else old), *value]
        merged[key] = value
    return merged


def _dump(keys: Mapping[str, Any]) -> bytes:
    return yaml.safe_dump(dict(keys), sort_keys=False, allow_unicode=True, default_flow_style=None).encode()
