"""Freezes the active environment, or finds with one pass of stat that the last result still stands."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from runpack import __version__
from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.report import human_size
from runpack.freeze.image.environment import ActiveEnvironment, find_active, venv_settings
from runpack.freeze.image.host import distribution, needs
from runpack.freeze.image.host.facts import Composed, Host, WholeSystem
from runpack.freeze.image.host.programs import Programs
from runpack.freeze.image.host.shell import Shell
from runpack.freeze.image.source import FrozenImage, ImageRequest
from runpack.freeze.image.stat_cache import StatCache, stamp_of, still_holds
from runpack.paths.aliases import names_of

SYSTEM_VARIABLE = "RUNPACK_SYSTEM"
_MEMO_FORMAT = 5  # raise it with any change to what is remembered, so that older memos are not read
_SYSTEM_MEMO_FORMAT = 2  # the same for the whole system, and with any change to what whole.py takes
_ABOVE_PACKAGES = ("src", "lib", "python")


def accepts(source: str) -> bool:
    return source == "host"


def freeze(request: ImageRequest) -> FrozenImage:
    active = request.project.environment or find_active()
    if active.prefix.resolve() in (root.resolve() for root in request.code_roots):
        raise RunpackError(
            f"{active.prefix} is both the environment and the code",
            "Give the environment a folder of its own: python3 -m venv .venv",
        )
    # An editable project is named apart, since a search of the code around it does not go that deep.
    extensions = sorted(
        {path for root in (*request.code_roots, *active.source_dirs) for path in _extensions(os.path.realpath(root))}
    )
    host = _examine(request, active, extensions)
    key = _key(request, host)
    composed = _recall(request, key)
    if not composed:
        from runpack.freeze.image.host.compose import compose  # slow to load

        stats, installed = StatCache(), _installed(active)
        composed = compose(request, host, stats)
        if _installed(active) != installed:
            raise RunpackError(
                f"packages were installed or removed in {active.prefix} while it was being packed",
                "Let the installer finish, then build again.",
            )
        request.store.remember("host", key, {"composed": composed.model_dump(), "receipt": stats.receipt()})
    _report(request, host, composed)
    return FrozenImage(
        composed.image.model_copy(update={"env": _shell_variables(host, composed) | composed.image.env}),
        composed.requirements,
        composed.conda_list,
        settings_files=tuple(map(Path, composed.settings_files)),
        private=tuple(map(Path, composed.private)),
        permissions=composed.permissions,
        prefixes=tuple(map(Path, composed.taken)),
        hollow=tuple(Path(path) for path in composed.left if is_within(path, distribution.LOCAL)),
        loose_files=tuple(map(Path, composed.loose)),
    )


def _examine(request: ImageRequest, active: ActiveEnvironment, extensions: list[str]) -> Host:
    choice = request.wanted.system or os.environ.get(SYSTEM_VARIABLE) or "whole"
    if choice not in ("whole", "minimal"):
        raise RunpackError(f"{SYSTEM_VARIABLE} is {choice!r}", "Set it to whole or minimal, or unset it.")
    system = _whole_system(request) if choice == "whole" else None
    large_trees = system.large_trees if system else ()
    own = [os.path.realpath(folder) for folder in (active.prefix, active.python, *request.code_roots)]

    def is_frozen(real: str) -> bool:
        """Whether naming it changes nothing. A minimal base gains nothing of the system by that."""
        if any(is_within(real, folder) for folder in own):
            return True
        if not system:
            return distribution.is_system(real)
        return distribution.is_public(real) and not any(is_within(real, tree) for tree in large_trees)

    shell = Shell(os.environ)
    programs = Programs(shell, large_trees, is_frozen)
    mounted = map(os.path.realpath, (Path.home(), *request.code_roots, *request.project.data, *request.project.named))
    in_local = sorted({path for path in mounted if path.startswith(f"{distribution.LOCAL}/")})
    return Host(active, extensions, shell, system, programs, needs.of_the_project(request, programs), in_local)


def _whole_system(request: ImageRequest) -> WholeSystem:
    """Pack the system, unless one stat of each folder shows that no package has changed."""
    key = json.dumps([__version__, _SYSTEM_MEMO_FORMAT, os.uname().nodename])
    memo = request.store.recall("system", key)
    if memo and still_holds(memo["receipt"]):
        known = WholeSystem.model_validate(memo["system"])
        if request.store.has(known.base):
            return known
    from runpack.freeze.image.host import whole  # slow to load

    stats = StatCache()
    made = whole.make(request, stats)
    request.store.remember("system", key, {"system": made.model_dump(), "receipt": stats.receipt()})
    return made


def _shell_variables(host: Host, composed: Composed) -> dict[str, str]:
    """The locale, and the shell's variables that lead into the image's software."""
    tops = [os.path.realpath(host.active.prefix), *composed.taken, *composed.left, *(["/usr"] if host.system else [])]
    kept = host.shell.variables(lambda real: any(is_within(real, top) for top in tops))
    has_plain_utf8 = any(os.path.isdir(f"/usr/lib/locale/C.{name}") for name in ("utf8", "UTF-8"))
    return ({"LANG": "C.UTF-8"} if has_plain_utf8 else {}) | host.shell.locale() | kept


def _report(request: ImageRequest, host: Host, composed: Composed) -> None:
    sizes = {layer.mount_points[0]: human_size(layer.blob.size) for layer in composed.image.layers}
    taken = [f"the system ({human_size(host.system.base.size)})"] if host.system else []
    taken += [f"{top} ({sizes[top]}{need and f'; {need}'})" for top, need in composed.taken.items()]
    if taken or composed.loose:
        is_routine = not composed.loose and composed.taken.keys() <= {distribution.LOCAL}
        (request.reporter.detail if is_routine else request.reporter.note)(
            f"software: {', '.join([*taken, *composed.loose])}"
        )
    if composed.left:
        request.reporter.detail(
            f"software not frozen (large, and not asked for; see image.with): {', '.join(composed.left)}"
        )
    for warning in composed.warnings:
        request.reporter.warn(warning)
    for reason in dict.fromkeys(composed.private.values()):
        files = [path for path, why in composed.private.items() if why == reason]
        request.reporter.note(f"left out of the image ({reason}): {', '.join(files)}; used in place")
    if composed.rewritten:
        request.reporter.note(f"frozen without their logins and passwords: {', '.join(composed.rewritten)}")


def _installed(active: ActiveEnvironment) -> set[Path]:
    patterns = ("lib*/python*/site-packages/*-info", "conda-meta/*.json")
    return {path for pattern in patterns for path in active.prefix.glob(pattern)}


def _key(request: ImageRequest, host: Host) -> str:
    """All that the image depends on, apart from the files that the stat cache looks at."""
    active, shell = host.active, host.shell
    roots = sorted(map(os.path.realpath, request.code_roots))
    variables = [os.environ.get("HOME"), shell.modules, shell.homes(), shell.locale()]
    paths = [*shell.search_paths(), *shell.module_paths()]
    # Where the run's data lies matters only if that could be in a prefix.
    places = map(os.path.dirname, [*(path for path, *_ in shell.search_paths()), *host.needs.files])
    near = [os.path.realpath(place) for place in (*places, *host.needs.folders, *shell.module_paths())]
    data = [os.path.realpath(path) for path in (request.base_dir, *request.project.data)]
    holders = sorted({place for place in near for path in data if is_within(path, place)})
    stamps = [(path, stamp_of(path)) for path in host.extensions]
    base_python = Path(venv_settings(active.prefix).get("home", active.prefix))
    names = [str(active.prefix), names_of(active.prefix), names_of(base_python)]
    software = [host.system and host.system.base.sha256, asdict(host.needs), request.project.scanner.cache_key]
    return json.dumps(
        [__version__, _MEMO_FORMAT, names, roots, variables, paths, holders, host.in_local, stamps, software]
    )


def _recall(request: ImageRequest, key: str) -> Composed | None:
    memo = request.store.recall("host", key)
    if not (memo and still_holds(memo["receipt"])):
        return None
    composed = Composed.model_validate(memo["composed"])
    tops = composed.taken.keys() - {distribution.LOCAL}
    hides_data = any(is_within(os.path.realpath(path), top) for path in request.project.data for top in tops)
    return composed if all(map(request.store.has, composed.image.blobs)) and not hides_data else None


def _extensions(folder: str, in_package: bool = False) -> Iterator[str]:
    """The compiled files at the top of a code root and in its packages. Other folders may hold a data set."""
    if not os.access(folder, os.R_OK | os.X_OK) or not os.path.isdir(folder):
        return
    for entry in os.scandir(folder):
        if entry.is_dir(follow_symlinks=False):
            is_package = os.path.exists(f"{entry.path}/__init__.py")
            if is_package or (in_package and entry.name != "__pycache__") or entry.name in _ABOVE_PACKAGES:
                yield from _extensions(entry.path, is_package)
        elif ".so" in entry.name and distribution.SHARED_LIBRARY.fullmatch(entry.name):
            yield entry.path
