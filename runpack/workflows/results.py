"""What goes into a run's record once it has ended.

That may be long before anyone looks. What was changed in between is listed, and not passed off as the run's own.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runpack.bundle.bundle import Bundle, open_bundle
from runpack.bundle.code import FROZEN_AT
from runpack.bundle.fingerprint import FOLDER, Changes, Item, Method
from runpack.bundle.store import Store
from runpack.capture import fingerprint as efforts
from runpack.capture.fingerprint import digest_of, fingerprint
from runpack.capture.walk import Found, TooLargeError, Tree
from runpack.errors import RunpackError
from runpack.files import is_within, write_atomically
from runpack.report import Reporter
from runpack.runs import events, metrics, reports
from runpack.runs.catalog import Run
from runpack.runs.compared import Selection, timeless
from runpack.runs.record import Binding, Input, Written
from runpack.workflows import inputs

_REST = "(the other files)"

_NAMED_OUTPUTS = 5_000
_LOOKED_AT = 10_000  # entries of a folder that the run only had access to


@dataclass(frozen=True)
class Span:
    """When a run was at work."""

    start: float
    end: float
    device: int  # of the file system whose clock gave `end`

    def is_late(self, status: os.stat_result) -> bool:
        same_clock = status.st_dev == self.device and status.st_ctime_ns % 10**9
        return status.st_ctime > self.end + (0 if same_clock else 2)

    def holds(self, status: os.stat_result) -> bool:
        return self.start < status.st_mtime <= self.end + (0 if status.st_dev == self.device else 2)


def collect(run: Run, attempt: int) -> dict[str, Any]:
    """Fields of the record. `attempt` is the number of the last one, or 0 if the run never started."""
    facts: dict[str, Any] = {
        "hardware": reports.hardware(run.folder, attempt),
        "hub_revisions": reports.hub_revisions(run.folder),
        "results_error": None,
    }
    if not attempt:
        return facts
    try:
        bundle = open_bundle(run.record.bundle, Store(Path(run.record.store)))
        collector = _Collector(run, bundle, _span(run))
        return facts | collector.files() | collector.inputs() | collector.metrics()
    except (RunpackError, OSError) as error:  # the run's state must be told all the same
        return facts | {"results_error": str(error)}


def _span(run: Run) -> Span:
    attempts, status = events.read(run.folder).attempts, run.folder.events.stat()
    end = status.st_mtime if attempts[-1].ended else float("inf")
    return Span(max(run.record.inputs_checked, attempts[0].started), end, status.st_dev)


class _Collector:
    def __init__(self, run: Run, bundle: Bundle, span: Span) -> None:
        self._run, self._bundle, self._span = run, bundle, span
        self._watched = run.record.watched
        self._before = {binding.name: self._held_before(binding) for binding in self._watched}

    def metrics(self) -> dict[str, Any]:
        curves = metrics.read_curves(self._run, self._bundle.recipe)
        with contextlib.suppress(PermissionError):  # a colleague's run can be looked at too
            write_atomically(self._run.folder.curves, metrics.SavedCurves(curves=curves).to_json())
        return {"metrics": metrics.last_values(curves)}

    def files(self) -> dict[str, Any]:
        selection, method = Selection(self._bundle.recipe), self._method()
        outputs: dict[str, str] = {}
        late = [f"logs/ranks/{log.path}" for log in self._logs() if self._span.is_late(log.status)]
        ignored, rest = 0, hashlib.sha256()
        for name, found in self._outputs():
            is_compared = found.is_folder or selection.has(name)
            if self._span.is_late(found.status) and (is_compared or name.endswith(metrics.METRICS_FILE)):
                late += [name] * (len(late) < _NAMED_OUTPUTS)
            if found.is_folder:
                continue
            if not is_compared:
                ignored += 1
            elif len(outputs) < _NAMED_OUTPUTS:
                outputs[name] = digest_of(found, method)
            else:
                rest.update(Item(timeless(name, self._run.record.id), 0, digest_of(found, method)).line)
                outputs[_REST] = rest.hexdigest()
        written = {b.name: done for b in self._watched if not b.read_only and (done := self._written(b))}
        return {"outputs": outputs, "outputs_ignored": ignored, "edited_later": tuple(late), "written": written}

    def inputs(self) -> dict[str, Any]:
        return {"inputs": self._run.record.inputs | {b.name: self._input(b) for b in self._watched}}

    def _logs(self) -> Iterator[Found]:
        return Tree(str(self._run.folder.rank_logs)).walk(follow_links=False)

    def _method(self) -> Method:
        limit = efforts.DECLARED.full_bytes
        if self._bundle.manifest.full_fingerprints or limit is None:
            return "full"
        selection = Selection(self._bundle.recipe)
        sizes = (found.status.st_size for name, found in self._outputs() if selection.has(name) and not found.is_folder)
        return "sampled" if any(total > limit for total in itertools.accumulate(sizes)) else "full"

    def _outputs(self) -> Iterator[tuple[str, Found]]:
        """Files that the run made, and their folders. The program may have left links, so none is followed."""
        folder = self._run.folder
        yield from self._named("output", Tree(str(folder.output)))
        for root in self._bundle.manifest.code:
            tree = Tree(str(folder.work / root.name), left_out=self._mounted_in(root.mount_points))
            for name, found in self._named(f"work/{root.name}", tree):
                if found.status.st_mtime != FROZEN_AT and "__pycache__" not in found.path.split("/"):
                    yield name, found
        for binding in self._watched:
            before = self._before[binding.name]
            if binding.read_only or (before is None and binding.kind != "output"):
                continue
            place = (
                posixpath.normpath(f"output/{binding.name}") if binding.kind == "output" else f"paths/{binding.name}"
            )
            for name, found in self._named(place, self._tree(binding)):
                if found.is_folder or self._span.holds(found.status) or _is_new(found, before, self._span):
                    yield name, found

    def _named(self, place: str, tree: Tree) -> Iterator[tuple[str, Found]]:
        if os.path.isdir(tree.top) and not tree.prefix:
            yield place, Found("", tree.top, os.lstat(tree.top))
        for found in tree.walk(follow_links=False):
            yield f"{place}/{found.path or posixpath.basename(tree.top)}", found

    def _mounted_in(self, names: tuple[str, ...]) -> set[str]:
        """The runtime makes an empty file or folder for each mount point."""
        bound = (point for binding in self._run.record.bindings for point in binding.mount_points)
        points = [*self._bundle.manifest.frozen_points, *bound]
        return {
            point[len(name) + 1 :] for point in points for name in names if point != name and is_within(point, name)
        }

    def _tree(self, binding: Binding) -> Tree:
        own = inputs.tree_of(binding).top[len(binding.source) :]
        hidden = (
            self._mounted_in(tuple(point + own for point in binding.mount_points)) if binding.kind != "missing" else ()
        )
        files = [path for path in hidden if os.path.isfile(f"{binding.source}{own}/{path}")]
        return inputs.tree_of(binding, [*self._run.record.inputs[binding.name].left_out, *files])

    def _held_before(self, binding: Binding) -> dict[str, Item] | None:
        found, store = self._run.record.inputs[binding.name].fingerprint, self._bundle.store
        is_of_use = not (binding.read_only and self._run.record.point)  # a sweep would look once for each point
        if not (is_of_use and found and found.files <= _LOOKED_AT and store.has(found.listing)):
            return None
        return {item.path: item for item in inputs.listed(found, store)}

    def _written(self, binding: Binding) -> Written | None:
        tree, before, span = self._tree(binding), self._before[binding.name], self._span
        is_touched = not tree.prefix and os.path.exists(tree.top) and span.holds(os.stat(tree.top))
        added, replaced = 0, []
        with contextlib.suppress(TooLargeError):
            for found in tree.walk(follow_links=False, limit=_LOOKED_AT if before is None else None):
                is_touched |= span.holds(found.status) or _is_new(found, before, span)
                if found.is_folder:
                    continue
                if before is not None and found.path in before:
                    replaced += [found.path] * span.holds(found.status)
                else:
                    added += span.holds(found.status) or _is_new(found, before, span)
        for item in (before or {}).values():
            location = Path(tree.top, item.path)
            if item.digest != FOLDER and not os.path.lexists(location):
                nearest = next(folder for folder in location.parents if folder.exists())
                replaced += [item.path] * span.holds(nearest.stat())
        return Written(added=added, replaced=tuple(replaced)) if is_touched or replaced else None

    def _input(self, binding: Binding) -> Input:
        record, before = self._run.record, self._before[binding.name]
        known, tree = record.inputs[binding.name], self._tree(binding)
        if not known.fingerprint and binding.read_only and record.flags.after:  # the awaited run has made it since
            effort = inputs.effort_for(binding, self._bundle.manifest)
            return known.model_copy(update={"fingerprint": fingerprint(tree, effort, self._bundle.store, Reporter())})
        if before is None or not known.fingerprint:
            return known
        # While the run is at work, a change to a writable path counts as its own.
        until = self._span.end if binding.read_only else self._span.start
        changed = []
        with contextlib.suppress(TooLargeError):
            for found in tree.walk(follow_links=True, limit=2 * _LOOKED_AT):
                if not found.is_folder and record.inputs_checked < found.status.st_mtime <= until:
                    old = before.get(found.path)
                    if not old or old.digest != digest_of(found, known.fingerprint.method):
                        changed.append((found.path, "changed" if old else "added"))
        return known.model_copy(update={"since_submission": Changes.of(changed)})


def _is_new(found: Found, before: dict[str, Item] | None, span: Span) -> bool:
    """Whatever its modification time says, which a program can set."""
    return before is not None and found.path not in before and found.status.st_ctime > span.start
