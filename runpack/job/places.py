"""Sums up a run's results as the few paths that a person wants: its folders of results, and its models."""

from __future__ import annotations

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from runpack.base.files import is_within
from runpack.base.model import Model
from runpack.base.regex import Regex
from runpack.base.walk import TooLargeError
from runpack.bundle.bundle import open_bundle
from runpack.bundle.store import Store
from runpack.job.left_files import LeftFile, left_files
from runpack.paths import filetypes
from runpack.runs.catalog import Run
from runpack.runs.results.compared import is_incidental

_MOST_ENTRIES = 20_000
_MOST_FOLDERS = 5
_MOST_MODELS = 3
# The parts of a model that is saved as a folder: Transformers, PEFT, accelerate, DeepSpeed and torch.distributed.
_PART_OF_MODEL = Regex(
    r"(adapter_model|(diffusion_)?pytorch_model|flax_model|tf_model)\b.*|model.*\.safetensors|.*_states.*|.*\.distcp"
)
_CHOSEN = Regex("best|final", re.IGNORECASE)
_NO_MODEL = Regex(r"(optim|scheduler|scaler|rng_state|training_args).*|.*\.np[yz]")


class Place(Model):
    kind: Literal["results", "model"]
    path: str  # on the host
    is_folder: bool
    files: int | None = None  # None if they are too many to count in passing
    size: int | None = None
    is_changed: bool = False  # since the run ended


def of(run: Run) -> list[Place]:
    """The folders and lone files, with those that hold a model first; then the best, final and newest models."""
    bundle = open_bundle(run.record.bundle, Store(Path(run.record.store)))
    left: list[LeftFile] = []
    try:
        left.extend(left_files(run, bundle, _MOST_ENTRIES))
    except TooLargeError:
        is_whole = False
    else:
        is_whole = True
    results = [file for file in left if not is_incidental(file.name)] or left
    areas: dict[str, list[LeftFile]] = defaultdict(list)
    for file in results:
        areas[file.name.partition("/")[0]].append(file)
    own = {*(file.found.location for file in left)} if is_whole else None
    groups = [group for area, files in areas.items() for group in _grouped(files, area, run, own)]
    groups.sort(key=lambda group: (not any(map(_is_model, group[1])), -sum(f.found.status.st_size for f in group[1])))
    places = [_place("results", path, left, is_whole) for path, _ in groups[:_MOST_FOLDERS]]
    models = [_place("model", path, left, is_whole) for path in _models(results)]
    return [*(place for place in places if all(place.path != model.path for model in models)), *models]


def _grouped(
    files: Sequence[LeftFile], area: str, run: Run, own: set[str] | None
) -> Iterator[tuple[str, Sequence[LeftFile]]]:
    """Files share a path unless that is a folder which is there for other things too, such as the checkout."""
    path = os.path.commonpath([file.found.location for file in files])
    if area == "output" and Path(path).is_relative_to(run.output):
        yield str(run.output), files
        return
    is_top = run.folder.work in (Path(path), Path(path).parent) or Path(path) == run.folder.path / "home"
    if len(files) == 1 or not (is_top or (area != "work" and _holds_more(path, own, files))):
        yield path, files
        return
    below: dict[str, list[LeftFile]] = defaultdict(list)
    for file in files:
        below[file.found.location[len(path) :].lstrip("/").partition("/")[0]].append(file)
    if len(below) == 1 or (len(below) > _MOST_FOLDERS and not any(map(_is_model, files))):
        yield path, files
        return
    for inner in below.values():
        yield from _grouped(inner, area, run, own)


def _holds_more(folder: str, own: set[str] | None, files: Sequence[LeftFile]) -> bool:
    inside = (path for path in own or (file.found.location for file in files) if path.startswith(folder))
    names = {path[len(folder) :].lstrip("/").partition("/")[0] for path in inside}
    try:
        with os.scandir(folder) as entries:
            return any(entry.name not in names for entry in entries)
    except OSError:
        return False


def _is_model(file: LeftFile) -> bool:
    name = os.path.basename(file.name)
    return filetypes.is_weights(name) and not _NO_MODEL.fullmatch(name)


def _models(files: Sequence[LeftFile]) -> list[str]:
    """Those called best or final, and of the others the one that was saved last."""
    saved: dict[str, int] = {}
    for file in filter(_is_model, files):
        folder, name = os.path.split(file.found.location)
        saved[folder if _PART_OF_MODEL.fullmatch(name) else file.found.location] = file.found.status.st_mtime_ns
    # Where times are whole seconds, step-10 is later than step-9.
    newest = sorted(saved, key=lambda path: (saved[path], len(path), path), reverse=True)
    real = {os.path.realpath(path) for path in saved}
    links = [file.found.location for file in files if stat.S_ISLNK(file.found.status.st_mode)]
    linked = [link for link in links if _CHOSEN.search(os.path.basename(link)) and os.path.realpath(link) in real]
    named = [*linked, *(path for path in newest if _CHOSEN.search(os.path.basename(path)))]
    return [*named[: _MOST_MODELS - 1], *[path for path in newest if path not in named][:1]]


def _place(kind: Literal["results", "model"], path: str, left: Sequence[LeftFile], is_whole: bool) -> Place:
    target = os.path.join(os.path.dirname(path), os.readlink(path)) if os.path.islink(path) else path
    inside = [file for file in left if is_within(file.found.location, os.path.normpath(target))]
    is_folder = os.path.isdir(path)
    is_counted = is_whole or not is_folder
    return Place(
        kind=kind,
        path=path,
        is_folder=is_folder,
        files=len(inside) if is_counted else None,
        size=sum(file.found.status.st_size for file in inside) if is_counted else None,
        is_changed=any(file.is_rewritten for file in inside),
    )
