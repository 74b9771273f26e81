"""Finds the prefix that a folder of programs or libraries belongs to, and tells it from a folder of data.

A layer is read-only and hides the host's folder, so it takes a clear sign for a whole folder to become one.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from runpack.base.files import is_within
from runpack.base.hostpath import holds_home
from runpack.base.regex import Regex
from runpack.freeze.image.host import distribution, walk
from runpack.freeze.image.host.shell import Shell
from runpack.paths import filetypes

_CODE_FOLDERS = ("bin", "sbin", "lib", "lib64", "libexec", "include")
_PARTS = (*_CODE_FOLDERS, "share")
_INSTALLERS_RECORDS = (".spack/spec.*", "easybuild/easybuild-*.log*")
_VERSIONED = Regex(r"(.*[-_a-z])?\d+\.\d+.*")
_SOFTWARE_FILE = Regex(r".*\.(so(\.[\w.]+)?|a|h|hpp|jar|pc|pm|py|sh)")
_SHARED_PREFIXES = ("/usr", "/usr/lib", "/usr/lib64", "/usr/share", "/usr/include", distribution.LOCAL)
_NO_PREFIX_IS_LARGER = 40_000_000_000


class Prefixes:
    """All paths are real paths."""

    def __init__(self, shell: Shell, data: Sequence[str]) -> None:
        """`data` are places that a run uses as they are on the host, and that no layer may hide."""
        self._data = data
        self._modules = {_plain(part) for module in shell.modules for part in module.split("/")[-2:][:1]}
        homes = {name: os.path.realpath(path) for name, path in shell.homes().items()}
        self._declared = {path for name, path in homes.items() if _is_named_after(name, path)}
        self._known: dict[str, bool] = {}

    def around(self, path: str) -> str | None:
        """The prefix that holds `path`, or is it."""
        found = None
        for folder in map(str, [Path(path), *Path(path).parents]):
            # A toolkit has small prefixes inside, such as CUDA's nvvm and targets/x86_64-linux.
            if found and (self._is_certain(found) or _is_versioned(found) or found.count("/") - folder.count("/") > 2):
                break
            is_a_part = path == folder or path[len(folder) + 1 :].partition("/")[0] in _PARTS
            is_a_toolkit = os.path.isdir(f"{folder}/bin") and (_is_versioned(folder) or bool(found))
            if (self._is_certain(folder) or is_a_toolkit or (is_a_part and not found)) and self._is_prefix(folder):
                found = folder
        return found

    def parts_beside(self, folder: str) -> list[str]:
        """What to take for a folder that is in no prefix: itself if it holds software, with the `lib` of a `bin`."""
        parent, name = os.path.split(folder)
        if not self.may_hide(folder) or not (name in _CODE_FOLDERS or folder.endswith("-packages") or _is_code(folder)):
            return []
        if name not in _CODE_FOLDERS or not self.may_hide(parent):
            return [folder]
        beside = (f"{parent}/{part}" for part in _PARTS if part != name)
        others = [part for part in beside if os.path.realpath(part) == part and walk.can_list(part)]
        return [folder, *(part for part in others if not (part.endswith("/share") and walk.is_larger(part)))]

    def may_hide(self, folder: str) -> bool:
        """Whether it can be a layer. A tool's folder in the home, such as ~/.local, holds its state and logins."""
        parent, name = os.path.split(folder)
        if parent == "/" or folder in _SHARED_PREFIXES or distribution.is_library_folder(folder):
            return False
        is_a_tools = name.startswith(".") and holds_home(Path(parent)) and not filetypes.is_environment(folder)
        if holds_home(Path(folder)) or is_a_tools:
            return False
        return not any(is_within(path, folder) for path in self._data)

    def _is_prefix(self, folder: str) -> bool:
        if folder not in self._known:
            self._known[folder] = (
                walk.can_list(folder)
                and self.may_hide(folder)
                and (self._is_certain(folder) or self._looks_installed(folder))
                and (filetypes.is_environment(folder) or not walk.is_larger(folder, _NO_PREFIX_IS_LARGER))
            )
        return self._known[folder]

    def _is_certain(self, folder: str) -> bool:
        """Whether an installer, a variable or a loaded module says that it is one."""
        is_a_modules = _is_versioned(folder) and _plain(Path(folder).parent.name) in self._modules
        records = (record for pattern in _INSTALLERS_RECORDS for record in glob.iglob(pattern, root_dir=folder))
        return is_a_modules or folder in self._declared or filetypes.is_environment(folder) or any(records)

    def _looks_installed(self, folder: str) -> bool:
        parent, name = os.path.split(folder)
        if distribution.is_system(folder) and parent != distribution.LOCAL:
            return os.path.isdir(f"{folder}/bin")
        is_a_modules = any(_plain(part) in self._modules for part in (name, os.path.basename(parent)))
        is_placed_so = _is_versioned(folder) or is_a_modules or parent in ("/opt", distribution.LOCAL)
        return is_placed_so and any(os.path.isdir(f"{folder}/{part}") for part in _PARTS)


def _is_versioned(folder: str) -> bool:
    """Whether it is named like a release. One such as lib/python3.12 is only a part of a prefix."""
    parent, name = os.path.split(folder)
    return bool(_VERSIONED.fullmatch(name)) and os.path.basename(parent) not in _PARTS


def _is_named_after(variable: str, folder: str) -> bool:
    tool = _plain(variable.rpartition("_")[0])
    return variable.startswith(("EBROOT", "CUDA_", "JAVA_")) or _plain(os.path.basename(folder)).startswith(tool)


def _is_code(folder: str) -> bool:
    """Whether most of what it holds are programs and libraries."""
    names = os.listdir(folder) if walk.can_list(folder) else []
    files = (name for name in names if os.path.isfile(f"{folder}/{name}"))
    code = [name for name in files if _SOFTWARE_FILE.fullmatch(name) or os.access(f"{folder}/{name}", os.X_OK)]
    return 2 * len(code) > len(names)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
