"""Finds the folders from which an environment imports code that is not installed in it."""

from __future__ import annotations

import ast
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from runpack.base.files import is_within
from runpack.base.regex import Regex

# The line in which the import hook of setuptools, or of the `editables` library, names its targets.
_HOOK_TARGETS = Regex(r"^(?:MAPPING\b[^=]*= |F\.map_module)(.+)$", re.MULTILINE)


def source_dirs(prefix: Path, site_dirs: Sequence[Path]) -> tuple[Path, ...]:
    """The source folders of editable installs: the outermost ones, each once."""
    found: dict[str, Path] = {}
    installed = [prefix.resolve(), *(site.resolve() for site in site_dirs)]
    for site in site_dirs:
        files = sorted(site.iterdir())
        for folder in _projects(files):
            found.setdefault(os.path.realpath(folder), folder)
        for folder in _import_dirs(files):
            real = os.path.realpath(folder)
            if not any(is_within(real, other) for other in installed):
                found.setdefault(real, folder)
    return tuple(
        folder
        for real, folder in sorted(found.items())
        if folder.is_dir() and not any(is_within(real, other) for other in found.keys() - {real})
    )


def editable_project(direct_url: str) -> Path | None:
    """The folder that the text of a direct_url.json names, if the install is editable."""
    try:
        origin = json.loads(direct_url)
        if origin["dir_info"]["editable"]:
            return Path(unquote(urlsplit(origin["url"]).path, errors="surrogateescape"))
    except (ValueError, KeyError, TypeError):
        pass
    return None


def _projects(files: list[Path]) -> Iterator[Path]:
    for file in files:
        if file.suffix == ".dist-info" and (project := editable_project(_text(file / "direct_url.json"))):
            yield project
        elif file.suffix == ".egg-link" and (lines := _text(file).splitlines()):
            # The folder of the metadata, then the way from there to setup.py.
            yield Path(os.path.normpath(file.parent.joinpath(*lines[:2])))


def _import_dirs(files: list[Path]) -> Iterator[Path]:
    for file in files:
        if file.suffix == ".pth":
            for line in _text(file).splitlines():
                if line.strip() and not line.startswith(("#", "import ", "import\t")):
                    yield Path(os.path.normpath(file.parent / line.rstrip()))
        elif file.suffix == ".py" and file.name.startswith(("__editable__", "_editable_impl_")):
            for literal in _HOOK_TARGETS.findall(_text(file)):
                value = ast.literal_eval(literal)
                for target in map(Path, value.values() if isinstance(value, dict) else value[1:]):
                    yield target if target.is_dir() else target.parent


def _text(file: Path) -> str:
    return file.read_text("utf-8-sig", "surrogateescape") if file.is_file() else ""
