"""Installs a requirements file into a layer, with the base's own Python and pip. Needs no root."""

from __future__ import annotations

import configparser
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import platformdirs

from runpack import __version__
from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.regex import Regex
from runpack.bundle.blob import Blob
from runpack.bundle.image import LAYER_MARKER, Layer
from runpack.credentials.names import without_credentials
from runpack.freeze.image import squashfs_stream
from runpack.freeze.image.bases import builder
from runpack.freeze.image.entries import Folder, Generated, HostFile, ImageEntries, Link
from runpack.freeze.image.inside import Inside
from runpack.freeze.image.inventory import Inventory
from runpack.freeze.image.source import SCRIPTS, ImageRequest
from runpack.freeze.image.stat_cache import StatCache, digest_of_tree
from runpack.runtimes import squashfs

PREFIX = "/.runpack/requirements"
_MEMO_FORMAT = 2

# Of the user's settings for pip: where packages come from, and how to get there.
_SOURCES = ("index-url", "extra-index-url", "find-links", "no-index")
_ROUTES = ("cert", "client-cert", "proxy", "trusted-host", "timeout", "default-timeout")
_LOCAL_PATH = Regex(
    r"(?:^(?P<option>-[rcef]|--(?:requirement|constraint|editable|find-links))[\s=]*"
    r"|@\s*(?=file:)|^(?=\.|\S*/|\S+\.(?:whl|gz|zip)))"
    r"(?:file:(?://)?)?(?P<path>[^\s\[;#]+)"
)
_PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
_LEFT_BY_PIP = Regex(r"build|__pycache__|\.git|.*\.egg-info")


def add(inside: Inside, of_base: Inventory, file: Path) -> tuple[Layer, Inside, Inventory]:
    """The layer, and the image as it is with that layer."""
    request, store = inside.request, inside.request.store
    if "pip" not in of_base.packages:
        raise RunpackError(f"{of_base.executable} in the image has no pip to install {file.name}", "Add pip to it.")
    settings, inputs = _pip_settings(), dict(_inputs(file, file.parent, request, frozenset()))
    sources = [settings.get(name) for name in _SOURCES]
    sources += [digest_of_tree(path) for path in _local_paths(settings.get("find-links", ""))]
    expanded = _expanded_by_pip(path for path in inputs if path.suffix == file.suffix)
    key = json.dumps(
        [__version__, _MEMO_FORMAT, inside.base.sha256, inside.env, list(inputs.values()), sources, expanded]
    )
    marker = hashlib.sha256(key.encode()).hexdigest()
    layered = replace(inside, env={**inside.env, "PATH": f"{PREFIX}/bin:{of_base.search_path}", "VIRTUAL_ENV": PREFIX})

    memo = store.recall("requirements", key)
    if memo and store.has(blob := Blob.model_validate(memo["blob"])):
        facts = Inventory.model_validate(memo["inventory"])
    else:
        with request.reporter.task(f"Installing {file.name} into a layer"), builder.workshop() as folder:
            env = {f"PIP_{name.upper().replace('-', '_')}": value for name, value in settings.items()} | expanded
            needed = [*inputs, *_local_paths(" ".join(settings.values()))]
            _install(inside, of_base.executable, file, env, needed, folder)
            shown = {PREFIX: folder / "venv", **{str(root): root for root in request.code_roots}}
            facts = replace(layered, binds=shown).take_inventory()
            blob = _pack(request, folder / "venv", marker)
        store.remember("requirements", key, {"blob": blob.model_dump(), "inventory": facts.model_dump()})
    return Layer(name="requirements", blob=blob, mount_points=(PREFIX,), marker=marker), layered, facts


def _install(inside: Inside, python: str, file: Path, env: Mapping[str, str], needed: list[Path], folder: Path) -> None:
    binds = {PREFIX: folder / "venv", "/tmp": folder / "tmp"}
    for own in binds.values():
        own.mkdir()
    binds |= {str(path): path for path in needed}
    order = json.dumps({"prefix": PREFIX, "file": str(file), "env": {**env, "HOME": "/tmp"}}).encode()
    script = (SCRIPTS / "install_requirements.py").read_text()
    hint = f"That is the image's own pip, installing {file}."
    replace(inside, binds=binds).run(python, "-s", "-c", script, stdin=order, hint=hint)


def _local_paths(setting: str) -> list[Path]:
    named = (Path(word.removeprefix("file://")) for word in setting.split())
    return [path for path in named if path.is_absolute() and path.exists()]


def _expanded_by_pip(files: Iterable[Path]) -> dict[str, str]:
    names = re.findall(r"\$\{(\w+)\}", "".join(map(_text, files)))
    return {name: os.environ[name] for name in names if name in os.environ}


def _pack(request: ImageRequest, venv: Path, marker: str) -> Blob:
    stats = StatCache()
    entries: ImageEntries = {LAYER_MARKER: Generated(marker.encode())}
    for path in venv.rglob("*"):
        name = str(path.relative_to(venv))
        if path.is_symlink():
            entries[name] = Link(os.readlink(path))
        elif name.endswith(".dist-info/direct_url.json"):  # pip keeps the query of a URL, which may be a token
            entries[name] = Generated(without_credentials(_text(path)).encode())
        else:
            entries[name] = Folder() if path.is_dir() else HostFile(str(path), stats.followed(str(path)))
    with request.store.scratch() as scratch:
        squashfs_stream.pack(
            squashfs.find_tool("mksquashfs", request.runtime), entries, scratch / "layer", lambda _: None
        )
        return request.store.adopt(scratch / "layer")


def _inputs(file: Path, workdir: Path, request: ImageRequest, including: frozenset[Path]) -> Iterator[tuple[Path, str]]:
    """The file and the local paths that it names, each with a text that changes when it does."""
    yield file, hashlib.sha256(file.read_bytes()).hexdigest()
    for number, line in enumerate(_text(file).splitlines(), 1):
        found = _LOCAL_PATH.search(line.partition(" #")[0].strip())
        if not found:
            continue
        option = (found["option"] or "").lstrip("-")[:1]
        # pip looks for other lists and for links beside the file, and for a project in its own working folder.
        start = file.parent if option in ("r", "c", "f") else workdir
        if not (path := Path(os.path.normpath(start / found["path"]))).exists():
            continue
        if option in ("r", "c"):
            yield from () if path in including else _inputs(path, workdir, request, including | {file})
        elif option != "e":
            yield path, digest_of_tree(path, _LEFT_BY_PIP)
        elif any(is_within(path.resolve(), root.resolve()) for root in request.code_roots):
            yield path, f"{path} {[digest_of_tree(path / name) for name in _PROJECT_FILES]}"
        else:
            raise RunpackError(
                f"{file}:{number}: the editable project {path} is not part of the code, so a job would not find it",
                "Add it to `code` in the recipe, or drop the -e.",
            )


def _text(file: Path) -> str:
    return file.read_text("utf-8-sig", "replace") if file.is_file() else ""


def _pip_settings() -> dict[str, str]:
    """The host's pip settings that suit the image. The rest, such as constraints, is for the host's Python."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    own = [Path.home() / ".pip/pip.conf", platformdirs.user_config_path("pip") / "pip.conf"]
    files = [] if named == os.devnull else ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", *map(str, own), named]
    parser = configparser.RawConfigParser()
    try:
        parser.read(files)
    except (configparser.Error, UnicodeError) as error:
        raise RunpackError(f"pip's settings cannot be read: {error}", "Fix that file.") from None
    given = [item for section in ("global", "install") if section in parser for item in parser.items(section)]
    given += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    settings = {name.lower().replace("_", "-"): value for name, value in given}
    return {name: settings[name] for name in (*_SOURCES, *_ROUTES) if name in settings}
