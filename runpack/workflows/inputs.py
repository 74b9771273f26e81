"""Fingerprints a bundle's paths as it is built, and checks them as it is run."""

from __future__ import annotations

import os
import posixpath
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from runpack.bundle.archive import Member
from runpack.bundle.fingerprint import Changes, Fingerprint, Item, changes, read_listing
from runpack.bundle.manifest import Manifest
from runpack.bundle.paths import UNDECLARED_KINDS, HostPath
from runpack.bundle.store import Store
from runpack.capture import fingerprint as efforts
from runpack.capture.fingerprint import Effort, fingerprint
from runpack.capture.walk import Tree
from runpack.files import is_within
from runpack.recipe.frozen import Recipe
from runpack.recipe.site import Site
from runpack.report import Reporter
from runpack.runs.catalog import Run
from runpack.runs.record import Binding, Input

if TYPE_CHECKING:
    from runpack.workflows.prepare import Prepared


Mounted = HostPath | Binding
_CACHE_VARIABLE = re.compile(r"CACHE|_HOME$|^WANDB_|_EXTENSIONS_DIR$")


def tree_of(mounted: Mounted, left_out: Sequence[str] = ()) -> Tree:
    """The data behind a mount. For a prefix or a missing path, that is only a part of the mounted folder."""
    if mounted.kind not in ("prefix", "missing") or not mounted.path:
        return Tree(mounted.source, None, left_out)
    folder, name = posixpath.split(mounted.path)
    below = next((folder[len(point) :] for point in mounted.mount_points if is_within(folder, point)), "")
    return Tree(mounted.source + below, name, left_out)


def listed(found: Fingerprint, store: Store) -> Iterable[Item]:
    return read_listing(Member(store.path(found.listing), 0, found.listing.size).chunks())


def effort_for(mounted: Mounted, manifest: Manifest) -> Effort:
    if mounted.kind == "mount":
        return efforts.SHARED
    is_data = mounted.kind == "input" or (isinstance(mounted, Binding) and mounted.kind == "output")
    effort = efforts.DECLARED if is_data else efforts.UNDECLARED
    return replace(effort, full_bytes=None) if manifest.full_fingerprints else effort


def with_fingerprints(manifest: Manifest, own: Sequence[Path], store: Store, reporter: Reporter) -> Manifest:
    """`own` are runpack's files and folders, which are nobody's data."""

    def fingerprinted(path: HostPath) -> HostPath:
        if path.kind not in ("input", "existing", "prefix") or path.private:
            return path
        left_out = _not_its_data(path, manifest, manifest.paths, own)
        found = fingerprint(tree_of(path, left_out), effort_for(path, manifest), store, reporter)
        if not found:
            reporter.warn(
                f"{path.path} has over {efforts.UNDECLARED.entries:,} entries, so it is not fingerprinted, and only "
                "its files' times can show a change. "
                f"If it is data, declare it: --input {path.name}={path.path}"
            )
        elif path.required or found.files > 1:
            is_cheap = found.method != "full"
            reporter.note(f"fingerprint of {path.name}: {found}" + " (--full-fingerprints reads it all)" * is_cheap)
        return path.model_copy(update={"fingerprint": found, "left_out": left_out})

    return manifest.model_copy(update={"paths": tuple(map(fingerprinted, manifest.paths))})


def is_named_by_site(binding: Binding, site: Site) -> bool:
    return binding.kind in UNDECLARED_KINDS and any(_names(value, binding) for value in site.env.values())


def is_cache(binding: Binding, recipe: Recipe, site: Site) -> bool:
    """Whether it is a library's, which a variable such as HF_HOME leads to. What that holds is no result."""
    env = [*recipe.env.items(), *(item for step in recipe.steps for item in step.env.items()), *site.env.items()]
    is_named = any(_CACHE_VARIABLE.search(name) and _names(value, binding) for name, value in env)
    return binding.kind == "cache" or (is_named and (binding.kind == "mount" or is_named_by_site(binding, site)))


def _names(value: str, binding: Binding) -> bool:
    return binding.path in re.split("[:=, ]", value) or re.sub(r"\s", "", value) == f"${{{{{binding.name}}}}}"


def checked(prepared: Prepared, reporter: Reporter, known: Mapping[str, Input] | None = None) -> Prepared:
    """The run with a record of what its paths hold now, apart from those that are `known`.

    A reproduction gives `known`. It is held against its original, so changes since the build are not told.
    """
    inputs, moment = dict(known or {}), time.time()
    for binding in prepared.layout.shared:
        is_data = binding.kind not in ("link", "origin")
        if is_data and binding.name not in inputs and not is_cache(binding, prepared.bundle.recipe, prepared.home.site):
            inputs[binding.name] = found = _input(binding, prepared, reporter)
            if found.since_build.count and known is None:
                what = f'{"input" if binding.kind == "input" else "path"} "{binding.name}" ({found.path})'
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
    left_out = tuple(sorted({*_not_its_data(binding, manifest, others, own), *(built.left_out if built else ())}))
    tree = tree_of(binding, left_out)
    source = os.path.realpath(binding.source)
    is_to_come = any(is_within(source, os.path.realpath(run.folder.path)) for run in prepared.waits_for)
    now = None if is_to_come else fingerprint(tree, effort_for(binding, manifest), store, reporter)
    since_build = Changes()
    if now and built and built.fingerprint and built.fingerprint.listing != now.listing:
        since_build = changes(listed(built.fingerprint, store), listed(now, store))
    return Input(path=tree.top, fingerprint=now, left_out=left_out, since_build=since_build)


def _not_its_data(
    mounted: Mounted, manifest: Manifest, others: Sequence[Mounted], own: Sequence[Path]
) -> tuple[str, ...]:
    """What lies in a folder but is hidden by another mount, or is runpack's own."""
    hiding = [*manifest.frozen_points]
    for other in others:
        if other.kind in ("output", "mount"):
            hiding += other.mount_points
        elif other.kind == "missing" and other.path and other.name != mounted.name:
            hiding.append(other.path)
    top = tree_of(mounted).top
    seen_at = [point + top[len(mounted.source) :] for point in mounted.mount_points]
    pairs = [(path, point) for path in hiding for point in seen_at] + [(os.path.realpath(path), top) for path in own]
    return tuple(sorted({path[len(at) + 1 :] for path, at in pairs if path != at and is_within(path, at)}))
