"""Finds a run's results by the name of an output, or by a path as its program named it."""

from __future__ import annotations

import functools
import os
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path

from runpack.agent.layout import BORROWED
from runpack.base import hostpath
from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.bundle.bundle import Bundle
from runpack.bundle.path_kinds import kind_of
from runpack.job import left_files, subject
from runpack.job.used_files import UsedFiles
from runpack.paths.classify import outermost
from runpack.runs.catalog import Run
from runpack.runs.home import Home
from runpack.runs.record import LIVE_STATES
from runpack.runs.results.span import Span

_LISTED = 10
_OF_TRACKERS = ("logs", "wandb", "mlruns", "tensorboard", "tb_logs")


class Results:
    """Where one run has put its results."""

    def __init__(self, run: Run, home: Home, where: str) -> None:
        self._run, self._home, self._where = run, home, where
        self._is_live = run.record.state in LIVE_STATES
        self._outputs = {b.name: b.source for b in run.record.bindings if kind_of(b).is_per_run}

    def called(self, name: str, place: str | None) -> str:
        """Its output of that name, what it wrote at that place, its output/, or else its only folder of results."""
        output = str(self._run.output)
        if self._is_live:  # the job looks again
            return self._outputs.get(name, output)
        if name in self._outputs and _holds_files(self._outputs[name]):
            return self._outputs[name]
        if place and self._holds_results(same := self._on_host(place)):
            return same
        if name not in self._outputs and _holds_files(output):
            return output
        namesakes = [top for top in self._tops if posixpath.basename(top) == name]
        if len(tops := namesakes or self._tops) == 1 and name not in self._outputs:
            return tops[0]
        if name in self._outputs or not tops:
            raise self._refusal(f'left nothing in its output "{name}"' if name in self._outputs else "left no results")
        raise self._refusal("left results in several places")

    def at(self, below: str) -> str:
        """`below` as its program named it, or as it lies in an output, on the host or in the run's folder."""
        first, _, rest = below.partition("/")
        as_named = self._on_host(posixpath.join(self._bundle.recipe.workdir, below))
        in_output = posixpath.join(self._outputs[first], rest) if first in self._outputs else self._run.output / below
        in_folder = str(self._run.folder.path / below)
        places = [as_named, os.path.normpath(in_output)]
        if self._is_live:
            to_come = places[1] if first in self._outputs else in_folder if first in ("output", "work") else as_named
            return next(filter(_holds_files, places), to_come)
        tail = f"/{below}/"
        places += sorted(
            {file[: (file + "/").rfind(tail) + len(tail) - 1] for file in self._files if tail in file + "/"}
        )
        written = [place for place in dict.fromkeys(places) if self._holds_results(place)]
        if written and written[0] == as_named:
            return as_named
        if len(written) > 1 and written[0] != places[1]:
            raise self._refusal(f"has {below} in several places", written)
        if found := next(filter(_holds_files, [*written, in_folder, as_named]), None):
            return found
        raise self._refusal(f"left nothing at {below}")

    def refuse_replaced(self, place: str) -> None:
        for file, is_replaced in () if self._is_live else left_files.on_host(self._run, self._bundle).items():
            if is_replaced and is_within(file, place):
                raise RunpackError(
                    f"{self._where}: {file} was rewritten after run {self._run.record.id} ended",
                    f"To use it as it is now, name it by its path: {place}",
                )

    @functools.cached_property
    def _bundle(self) -> Bundle:
        return subject.find(self._run, self._home).bundle

    @functools.cached_property
    def _files(self) -> list[str]:
        """All that it wrote and that is still there, by the host's names."""
        products = left_files.all_products(self._run, self._bundle, Span.of(self._run))
        files = (product.found.location for product in products if product.found and product.is_own)
        return [os.path.normpath(file) for file in files if _is_file(file)]

    @functools.cached_property
    def _tops(self) -> list[str]:
        """The outermost folders that it filled, and the files that it put beside others. Logs are not among them."""
        own = self._run.folder.path
        frozen = {str(own / "work" / root.name) for root in self._bundle.manifest.code}
        used = UsedFiles.of(self._run, Span.of(self._run))
        made = {used.location(e.path) for e in used.files.entries if e.is_folder and e.is_written} if used else set()
        filled = {*made, *self._outputs.values()}
        tops: set[str] = set()
        for file in self._files:
            folders = [str(folder) for folder in reversed(Path(file).parents)]
            if root := next((folder for folder in folders if folder in frozen), None):
                tops.add([*folders, file][folders.index(root) + 1])
            else:
                beside = file if hostpath.holds_home(Path(folders[-1])) else folders[-1]
                tops.add(next((folder for folder in folders if folder in filled), beside))
        found = sorted(outermost(tops))
        return [top for top in found if not _is_log(posixpath.basename(top))] or found

    def _on_host(self, path: str) -> str:
        """Where the host has what the run's program saw at `path`."""
        work = self._run.folder.work
        places = {point: str(work / root.name) for root in self._bundle.manifest.code for point in root.mount_points}
        places |= {point: binding.source for binding in self._run.record.bindings for point in binding.mount_points}
        point = max((point for point in places if is_within(path, point)), key=len, default=None)
        return os.path.normpath(places[point] + path[len(point) :] if point else os.path.realpath(path))

    def _holds_results(self, place: str) -> bool:
        return any(is_within(file, place) for file in self._files) or os.path.realpath(place) in self._files

    def _refusal(self, what: str, places: Iterable[str] = ()) -> RunpackError:
        name, listed = self._run.record.id, list(places) or self._tops
        rows = [f"  {place}" for place in listed[:_LISTED]] + ["  and more"] * (len(listed) > _LISTED)
        example = f"{name}/{posixpath.basename(listed[0])}" if listed else ""
        hint = (
            [f"Name one of these by its path, or like {example}:", *rows] if listed else [f"See: runpack files {name}"]
        )
        return RunpackError(f"{self._where}: run {name} {what}", "\n".join(hint))


def _is_log(name: str) -> bool:
    return name.startswith(".") or name.endswith(".log") or name in _OF_TRACKERS


def _is_file(path: str) -> bool:
    """Or a link, unless that only lent the run a file of the checkout."""
    return not os.readlink(path).startswith(BORROWED) if os.path.islink(path) else os.path.isfile(path)


def _holds_files(place: str) -> bool:
    def below() -> Iterator[str]:
        for folder, folders, files in os.walk(place):
            yield from (os.path.join(folder, name) for name in (*files, *folders))

    return os.path.isfile(place) or any(map(_is_file, below()))
