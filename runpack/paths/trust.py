"""Keeps someone else's bundle from choosing host paths that hold the user's keys, or that the host executes."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import platformdirs

from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.hostpath import hugging_face_home
from runpack.bundle.bundle import Bundle
from runpack.bundle.path_kinds import kind_of
from runpack.paths import classify, filetypes
from runpack.runs.home import Home
from runpack.runs.record import Binding, Flags

# They hold the sockets of agents and daemons, and other programs' files.
_SHARED_FOLDERS = ("/tmp", "/var/tmp")
_SYSTEM_FOLDERS = ("/run", "/var/run", "/var/spool")


def note_built(bundle: Bundle) -> None:
    """Remember that the user built `bundle`. The note is not in the store, which may be shared or lost."""
    if not is_own(bundle):
        with contextlib.suppress(OSError):  # a full home must not fail a build
            _built_list().parent.mkdir(parents=True, exist_ok=True)
            with _built_list().open("a") as built:
                built.write(f"{bundle.id}\n")


def is_own(bundle: Bundle) -> bool:
    try:
        return bundle.id.encode() in _built_list().read_bytes()
    except OSError:
        return False


def check_run(bundle: Bundle, home: Home, flags: Flags, bindings: Sequence[Binding]) -> None:
    """Refuse a run or a shell of someone else's bundle that asks for a dangerous path which the user did not name."""
    if not is_own(bundle):
        named = {path.name for path in bundle.manifest.paths}
        check(bindings, named, flags.paths.values(), home, f"runpack run {bundle.label}")


def check(bindings: Sequence[Binding], named: Collection[str], typed: Iterable[str], home: Home, command: str) -> None:
    """Refuse the first dangerous binding that the user did not choose.

    `named` are the names of the bindings that a stranger chose, and `typed` the paths that the user did.
    """
    granted = [os.path.realpath(path) for path in (*typed, *home.site.paths.values())]
    # Where a link leads is never the user's choice: an earlier run may have left it.
    granted += [b.source for b in bindings if b.name not in named and not kind_of(b).is_link_target]
    for binding in bindings:
        kind = kind_of(binding)
        if kind.is_cache or any(is_within(binding.source, folder) for folder in granted):
            continue
        if reason := next(_dangers(binding, home), None):
            verb = "read" if binding.read_only else "write"
            how = f'through a link in "{binding.name}"' if kind.is_link_target else f'as "{binding.name}"'
            raise RunpackError(
                f"this bundle was not built by you here, and it asks to {verb} {binding.source} {how}, which {reason}",
                "Remove the link."
                if kind.is_link_target
                else f"Name the folder that it may have: {command} --path {binding.name}=FOLDER",
            )


def danger_of_reading(source: str, home: Home) -> str | None:
    """Why a stranger may not read a path that exists, as the end of a sentence."""
    return next(
        _dangers(Binding(name=".", kind="input", source=source, mount_points=("/",), read_only=True), home), None
    )


def _dangers(binding: Binding, home: Home) -> Iterator[str]:
    source, user_home = os.path.realpath(binding.source), os.path.realpath(Path.home())
    store, runs = os.path.realpath(home.store.root), os.path.realpath(home.runs)

    def overlaps(*others: str | Path) -> bool:
        return any(is_within(source, path) or is_within(path, source) for path in map(os.path.realpath, others))

    if binding.read_only and is_within(source, runs) and source != runs:
        return  # an earlier run's output
    if is_within(user_home, source):
        yield "holds your home folder"
    if classify.is_system(source) or source in _SHARED_FOLDERS or overlaps(*_SYSTEM_FOLDERS):
        yield "belongs to the system"
    if overlaps(store, runs, home.writers, _built_list().parent, platformdirs.user_config_path("runpack")):
        yield "overlaps runpack's own store, runs or settings"
    settings: list[str | Path] = [entry for entry in Path(user_home).glob(".*") if entry.name != ".cache"]
    tokens = (hugging_face_home() / "token", Path(user_home, ".cache/huggingface/token"))
    keys = [*settings, *home.site.secrets.values(), *filter(os.path.exists, tokens)]
    in_credentials = any(map(filetypes.is_credential_folder, Path(source).parts)) or filetypes.is_credential_file(
        Path(source)
    )
    if in_credentials or overlaps(*keys):
        yield "may hold your keys or settings"
    programs = [sys.prefix, str(Path(__file__).parents[1]), *filter(os.path.isabs, os.get_exec_path())]
    if not binding.read_only and overlaps(*programs):
        yield "holds programs that run outside the container"
    if not os.path.exists(source):
        yield "does not exist, and runpack makes no folder on a stranger's word"
    elif not (os.path.isdir(source) or os.path.isfile(source)):
        yield "is neither a file nor a folder"


def _built_list() -> Path:
    return platformdirs.user_state_path("runpack") / "built"
