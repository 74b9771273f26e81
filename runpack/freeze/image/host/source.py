"""Freezes the active environment, or finds with one pass of stat that the last result still stands."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path

from runpack import __version__
from runpack.base.errors import RunpackError
from runpack.freeze.image.environment import ActiveEnvironment, find_active, venv_settings
from runpack.freeze.image.host.compose import Composed, compose
from runpack.freeze.image.host.libraries import SHARED_LIBRARY
from runpack.freeze.image.source import FrozenImage, ImageRequest
from runpack.freeze.image.stat_cache import StatCache, stamp_of, still_holds
from runpack.paths.aliases import names_of

_MEMO_FORMAT = 3  # raise it with any change to what is remembered, so that older memos are not read
_VARIABLES_READ = ("PATH", "LD_LIBRARY_PATH", "HOME")
_ABOVE_PACKAGES = ("src", "lib", "python")


def accepts(source: str) -> bool:
    return source == "host"


def freeze(request: ImageRequest) -> FrozenImage:
    active = find_active()
    if active.prefix.resolve() in (root.resolve() for root in request.code_roots):
        raise RunpackError(
            f"{active.prefix} is both the environment and the code",
            "Give the environment a folder of its own: python3 -m venv .venv",
        )
    # An editable project is named apart, since a search of the code around it does not go that deep.
    extensions = sorted(
        {path for root in (*request.code_roots, *active.source_dirs) for path in _extensions(os.path.realpath(root))}
    )
    key = _key(request, active, extensions)
    composed = _recall(request, key)
    if not composed:
        stats, installed = StatCache(), _installed(active)
        composed = compose(request, active, extensions, stats)
        if _installed(active) != installed:
            raise RunpackError(
                f"packages were installed or removed in {active.prefix} while it was being packed",
                "Let the installer finish, then build again.",
            )
        request.store.remember("host", key, {"composed": composed.model_dump(), "receipt": stats.receipt()})
    for warning in composed.warnings:
        request.reporter.warn(warning)
    for reason in dict.fromkeys(composed.private.values()):
        files = [path for path, why in composed.private.items() if why == reason]
        request.reporter.note(f"left out of the image ({reason}): {', '.join(files)}; used in place")
    if composed.rewritten:
        request.reporter.note(f"frozen without their logins and passwords: {', '.join(composed.rewritten)}")
    return FrozenImage(
        composed.image,
        composed.requirements,
        composed.conda_list,
        settings_files=tuple(map(Path, composed.settings_files)),
        private=tuple(map(Path, composed.private)),
        permissions=composed.permissions,
    )


def _installed(active: ActiveEnvironment) -> set[Path]:
    patterns = ("lib*/python*/site-packages/*-info", "conda-meta/*.json")
    return {path for pattern in patterns for path in active.prefix.glob(pattern)}


def _key(request: ImageRequest, active: ActiveEnvironment, extensions: list[str]) -> str:
    """All that the image depends on, apart from the files that the stat cache looks at."""
    roots = sorted(map(os.path.realpath, request.code_roots))
    variables = [os.environ.get(name) for name in _VARIABLES_READ]
    stamps = [(path, stamp_of(path)) for path in extensions]
    base_python = Path(venv_settings(active.prefix).get("home", active.prefix))
    names = [str(active.prefix), names_of(active.prefix), names_of(base_python)]
    return json.dumps([__version__, _MEMO_FORMAT, names, roots, variables, stamps])


def _recall(request: ImageRequest, key: str) -> Composed | None:
    memo = request.store.recall("host", key)
    if not (memo and still_holds(memo["receipt"])):
        return None
    composed = Composed.model_validate(memo["composed"])
    return composed if all(map(request.store.has, composed.image.blobs)) else None


def _extensions(folder: str, in_package: bool = False) -> Iterator[str]:
    """The compiled files at the top of a code root and in its packages. Other folders may hold a data set."""
    if not os.access(folder, os.R_OK | os.X_OK) or not os.path.isdir(folder):
        return
    for entry in os.scandir(folder):
        if entry.is_dir(follow_symlinks=False):
            is_package = os.path.exists(f"{entry.path}/__init__.py")
            if is_package or (in_package and entry.name != "__pycache__") or entry.name in _ABOVE_PACKAGES:
                yield from _extensions(entry.path, is_package)
        elif ".so" in entry.name and SHARED_LIBRARY.fullmatch(entry.name):
            yield entry.path
