"""Finds what has changed in a run's data since it was submitted, other than by the run itself."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from runpack.base.report import Reporter
from runpack.base.walk import Tree
from runpack.bundle.bundle import Bundle
from runpack.bundle.fingerprint import Changes, changed_files
from runpack.bundle.path_kinds import kind_of
from runpack.paths import inputs
from runpack.paths.fingerprint import GLANCE, fingerprint
from runpack.runs.record import Binding, Input, Record
from runpack.runs.results.span import Span


def cost_of(record: Record) -> float:
    """About how many files `rechecked` looks at. For a point, times its sweep's other points."""
    walked = record.walked
    found = [record.inputs[binding.name].fingerprint for binding in _data_of(record) if binding in walked]
    return sum(known.files if known else 10**6 for known in found) * (100 if record.point else 1)


def rechecked(record: Record, bundle: Bundle, span: Span, reporter: Reporter) -> dict[str, Input]:
    """The record's inputs, with the changes up to the end of `span`."""
    return record.inputs | {b.name: _rechecked(b, record, bundle, span, reporter) for b in _data_of(record)}


def touched_since(tree: Tree, moment: float, span: Span) -> Iterator[tuple[str, str]]:
    """For a folder too large to fingerprint: what has changed since `moment`, but not during `span`."""
    for found in tree.walk(follow_links=True):
        if found.status.st_ctime > moment and not span.covers(found.status.st_ctime, found.status):
            yield found.path + "/" * found.is_folder, "unverified"


def _data_of(record: Record) -> list[Binding]:
    """The bindings whose changes count: not mounts, which are there to be shared, nor a reproduction's stand-ins."""
    shared = (binding for binding in record.watched if not kind_of(binding).is_shared)
    return [binding for binding in shared if inputs.tree_of(binding).top == record.inputs[binding.name].path]


def _rechecked(binding: Binding, record: Record, bundle: Bundle, span: Span, reporter: Reporter) -> Input:
    known, store = record.inputs[binding.name], bundle.store
    effort = inputs.effort_for(binding, bundle.manifest, is_isolated=not record.home)
    tree = inputs.tree_of(binding, known.left_out)
    if not known.fingerprint and binding.read_only and record.flags.after:  # the awaited run has made it since
        made = fingerprint(tree, effort, store, reporter) if span.start < math.inf else None
        return known.model_copy(update={"fingerprint": made})

    def is_drift(path: str, how: str) -> bool:
        if record.point and not binding.read_only and how in ("added", "unverified"):  # the other points' results
            return False
        status = _last_touched(Path(tree.top, path), record.inputs_checked)
        return not span.is_late(status) and (binding.read_only or not span.covers(status.st_ctime, status))

    if known.fingerprint and store.has(known.fingerprint.listing):
        if not (
            now := fingerprint(tree, effort if effort is GLANCE else replace(effort, entries=None), store, reporter)
        ):
            return known
        is_same = now.listing == known.fingerprint.listing
        found = () if is_same else changed_files(inputs.listed(known.fingerprint, store), inputs.listed(now, store))
    elif effort is GLANCE:
        return known
    else:
        found = touched_since(tree, record.inputs_checked, Span(()))
    changes = Changes.of(change for change in found if is_drift(*change))
    return known.model_copy(update={"since_submission": known.since_submission.joined(changes)})


def _last_touched(path: Path, since: float) -> os.stat_result:
    """The file, or if it is gone or was moved here with its folder, the nearest folder or link that tells when."""
    for place in (path, *path.parents):
        for look in (os.stat, os.lstat):
            try:
                if (status := look(place)).st_ctime > since:
                    return status
            except OSError:
                continue
    return os.stat("/")
