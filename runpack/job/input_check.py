"""Fingerprints a prepared run's data, and says where it differs from that of the build."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from dataclasses import replace

from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.bundle.fingerprint import Changes, changes
from runpack.bundle.path_kinds import kind_of
from runpack.job.prepare import Prepared
from runpack.paths.fingerprint import fingerprint
from runpack.paths.inputs import effort_for, is_cache, listed, not_its_data, tree_of
from runpack.runs.catalog import Run
from runpack.runs.record import Binding, Input


def checked(prepared: Prepared, reporter: Reporter, known: Mapping[str, Input] | None = None) -> Prepared:
    """The run with a record of what its paths hold now, apart from those that are `known`.

    A reproduction gives `known`. It is held against its original, so changes since the build are not told.
    """
    inputs, moment = dict(known or {}), time.time()
    for binding in prepared.layout.shared:
        is_data = not kind_of(binding).is_auxiliary
        if is_data and binding.name not in inputs and not is_cache(binding, prepared.bundle.recipe, prepared.home.site):
            found = _input(binding, prepared, reporter)
            if found.fingerprint or not (prepared.layout.home and kind_of(binding).is_discovered):
                inputs[binding.name] = found  # or the watcher's notes alone tell of it
            if found.since_build.count and known is None:
                what = f'{"input" if kind_of(binding).is_input else "path"} "{binding.name}" ({found.path})'
                lines = "".join(f"\n  {line}" for line in found.since_build.lines())
                reporter.warn(f"{what} {found.since_build.summary().replace(' in ', ' from build time in ')}:{lines}")
    return with_facts(prepared, inputs=inputs, inputs_checked=moment)


def with_facts(prepared: Prepared, **facts: object) -> Prepared:
    def updated(run: Run) -> Run:
        return replace(run, record=run.record.model_copy(update=facts))

    return replace(prepared, run=updated(prepared.run), plans=[(updated(run), plan) for run, plan in prepared.plans])


def _input(binding: Binding, prepared: Prepared, reporter: Reporter) -> Input:
    manifest, store = prepared.bundle.manifest, prepared.home.store
    built = next((path for path in manifest.paths if path.name == binding.name), None)
    own = [store.root, prepared.home.runs, prepared.run.folder.path]
    others = prepared.layout.bindings(prepared.run.folder)
    left_out = tuple(sorted({*not_its_data(binding, manifest, others, own), *(built.left_out if built else ())}))
    tree = tree_of(binding, left_out)
    source = os.path.realpath(binding.source)
    is_to_come = any(is_within(source, os.path.realpath(run.folder.path)) for run in prepared.waits_for)
    effort = effort_for(binding, manifest, is_isolated=not prepared.layout.home)
    now = None if is_to_come else fingerprint(tree, effort, store, reporter)
    since_build = Changes()
    if now and built and built.fingerprint and built.fingerprint.listing != now.listing:
        since_build = changes(listed(built.fingerprint, store), listed(now, store))
    return Input(path=tree.top, fingerprint=now, left_out=left_out, since_build=since_build)
