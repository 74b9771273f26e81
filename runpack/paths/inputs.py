"""Says which data lies behind a path and how closely to look at it, and fingerprints a bundle's paths."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from runpack.base.files import is_within
from runpack.base.regex import Regex
from runpack.base.report import Reporter
from runpack.base.walk import Tree
from runpack.bundle.archive import Member
from runpack.bundle.fingerprint import Fingerprint, Item, read_listing
from runpack.bundle.manifest import Manifest
from runpack.bundle.path_kinds import kind_of
from runpack.bundle.paths import HostPath
from runpack.bundle.store import Store
from runpack.paths import fingerprint as efforts
from runpack.paths.fingerprint import Effort, fingerprint
from runpack.recipe.site import Site
from runpack.runs.record import Binding

if TYPE_CHECKING:
    from runpack.recipe.frozen import Recipe

Mounted = HostPath | Binding
_CACHE_VARIABLE = Regex(r"CACHE|_HOME$|^WANDB_|_EXTENSIONS_DIR$")


def tree_of(mounted: Mounted, left_out: Sequence[str] = ()) -> Tree:
    """The data behind a mount. For a prefix or a missing path, that is only a part of the mounted folder."""
    if not kind_of(mounted).is_part_of_folder or not mounted.path:
        return Tree(mounted.source, None, left_out)
    folder, name = posixpath.split(mounted.path)
    below = next((folder[len(point) :] for point in mounted.mount_points if is_within(folder, point)), "")
    return Tree(mounted.source + below, name, left_out)


def listed(found: Fingerprint, store: Store) -> Iterable[Item]:
    return read_listing(Member(store.path(found.listing), 0, found.listing.size).chunks())


def effort_for(mounted: Mounted, manifest: Manifest, is_isolated: bool = True) -> Effort:
    """How closely to fingerprint a path. Another run's output counts as declared data."""
    kind = kind_of(mounted)
    if kind.is_shared:
        return efforts.SHARED
    if kind.is_discovered and not (is_isolated or manifest.full_fingerprints):
        return efforts.GLANCE
    is_data = kind.is_input or (isinstance(mounted, Binding) and kind.is_per_run)
    effort = efforts.DECLARED if is_data else efforts.UNDECLARED
    return replace(effort, full_bytes=None) if manifest.full_fingerprints else effort


def with_fingerprints(
    manifest: Manifest, own: Sequence[Path], is_isolated: bool, store: Store, reporter: Reporter
) -> Manifest:
    """The manifest with its data fingerprinted. `own` are runpack's files and folders, which are nobody's data."""

    def fingerprinted(path: HostPath) -> HostPath:
        if not kind_of(path).is_fingerprinted or path.private:
            return path
        left_out = not_its_data(path, manifest, manifest.paths, own)
        found = fingerprint(tree_of(path, left_out), effort_for(path, manifest, is_isolated), store, reporter)
        if not found and is_isolated:
            reporter.warn(
                f"{path.path} has over {efforts.UNDECLARED.entries:,} entries, so it is not fingerprinted, and only "
                "its files' times can show a change. "
                f"If it is data, declare it: --input {path.name}={path.path}"
            )
        elif found and (path.required or found.files > 1):
            is_cheap = found.method != "full"
            reporter.detail(f"fingerprint of {path.name}: {found}" + " (--full-fingerprints reads it all)" * is_cheap)
        return path.model_copy(update={"fingerprint": found, "left_out": left_out})

    return manifest.model_copy(update={"paths": tuple(map(fingerprinted, manifest.paths))})


def is_named_by_site(binding: Binding, site: Site) -> bool:
    return kind_of(binding).is_discovered and any(_names(value, binding) for value in site.env.values())


def is_cache(binding: Binding, recipe: Recipe, site: Site) -> bool:
    """Whether it is a library's, which a variable such as HF_HOME leads to. What that holds is no result."""
    env = [*recipe.env.items(), *(item for step in recipe.steps for item in step.env.items()), *site.env.items()]
    is_named = any(_CACHE_VARIABLE.search(name) and _names(value, binding) for name, value in env)
    kind = kind_of(binding)
    return kind.is_cache or (is_named and (kind.is_shared or is_named_by_site(binding, site)))


def _names(value: str, binding: Binding) -> bool:
    return binding.path in re.split("[:=, ]", value) or re.sub(r"\s", "", value) == f"${{{{{binding.name}}}}}"


def not_its_data(
    mounted: Mounted, manifest: Manifest, others: Sequence[Mounted], own: Sequence[Path]
) -> tuple[str, ...]:
    """What lies in a folder but is hidden by another mount, or is runpack's own."""
    hiding = [*manifest.frozen_points]
    for other in others:
        if kind_of(other).is_created:
            hiding += other.mount_points
        elif kind_of(other).is_to_come and other.path and other.name != mounted.name:
            hiding.append(other.path)
    top = tree_of(mounted).top
    seen_at = [point + top[len(mounted.source) :] for point in mounted.mount_points]
    pairs = [(path, point) for path in hiding for point in seen_at] + [(os.path.realpath(path), top) for path in own]
    return tuple(sorted({path[len(at) + 1 :] for path, at in pairs if path != at and is_within(path, at)}))
