"""What a run needs of the host beyond its bundle's paths: the sources' needs, link targets, and the model cache."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from runpack.agent import layout
from runpack.base import hostpath
from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle
from runpack.bundle.path_kinds import kind_of
from runpack.paths import classify, filetypes, lending, sources
from runpack.paths.lending import Lent
from runpack.paths.links import check_not_hidden, link_targets
from runpack.paths.need import BUILD, Need
from runpack.paths.sources.context import RunContext
from runpack.paths.view import HostView
from runpack.recipe.site import Site
from runpack.runs.record import Binding, Flags

_CACHE_VARIABLES = {"HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE"}


def needed(bundle: Bundle, site: Site, flags: Flags, taken: Sequence[Binding], reporter: Reporter) -> list[Binding]:
    """Bindings for what the sources name, and neither the bundle nor `taken` nor the site's mounts show."""
    run = RunContext(bundle, site, flags, HostView(bundle, taken), reporter)
    shown = [point for binding in taken if not kind_of(binding).is_part_of_folder for point in binding.mount_points]
    classifier = classify.Classifier(
        is_portable=False,
        frozen=bundle.manifest.frozen_points,
        taken_names=[binding.name for binding in taken],
        covered=[*shown, *(bind.target for bind in site.mounts)],
    )
    classifier.add_uncovered(
        [need for source in sources.SOURCES for need in source(run)],
        keep=lambda path: classify.is_mountable(path) and (not classifier.is_frozen(path) or _is_left_out(path, run)),
    )
    for found in classifier.paths:
        if filetypes.is_small_config(Path(found.path)):
            reporter.warn(f"{found.path} is not in the bundle: the job reads it as it is when the job starts.")
    return [Binding.of(found, Path(found.source)) for found in classifier.paths]


def new_in_checkout(bundle: Bundle, taken: Sequence[Binding]) -> tuple[list[Binding], list[Lent]]:
    """Bindings for the data that the live checkout has gained since the build, and the links for its outputs."""
    manifest, view = bundle.manifest, HostView(bundle, ())
    mounted = {*manifest.frozen_points, *(point for binding in taken for point in binding.mount_points)}
    classifier = classify.Classifier(is_portable=False, taken_names=[binding.name for binding in taken])
    lent: list[Lent] = []
    for root in manifest.code:
        members = view.members(root)
        found = lending.extras(root, members, [name for name, member in members.items() if member.isdir()], mounted)
        lent += found.lent
        for path in found.in_place:
            classifier.add(Need(path, BUILD))
    return [Binding.of(found, Path(found.source)) for found in classifier.paths], lent


def _is_left_out(path: Path, run: RunContext) -> bool:
    """Whether it is data in the checkout that the bundle lacks, such as a checkpoint to evaluate. Code never is."""
    is_data = os.path.exists(path) and not filetypes.is_source(path.name) and not filetypes.is_output_folder(path.name)
    return is_data and run.view.is_missing_from_code(str(path))


def linked(bindings: Sequence[Binding]) -> Iterator[Binding]:
    """Read-only mounts for what the symlinks in the run's data lead to."""
    covered = [point for binding in bindings for point in binding.mount_points]
    for binding in bindings:
        kind = kind_of(binding)
        if kind.is_to_come or classify.is_system(binding.source):
            continue
        prefix = os.path.basename(binding.path or "") if kind.is_prefix else None
        check_not_hidden(binding.source, prefix, binding.mount_points)
        for target in link_targets(binding.source, prefix, is_data=kind.is_dataset):
            # A relative link starts from where the folder is mounted, which differs if the folder has moved.
            places = {os.path.normpath(f"{p}/{os.path.relpath(target, binding.source)}") for p in binding.mount_points}
            points = [
                point
                for point in dict.fromkeys([target, *sorted(places)])
                if not classify.is_system(point) and not any(is_within(point, other) for other in covered)
            ]
            if points:
                covered += points
                source = os.path.realpath(target)
                yield Binding(name=binding.name, kind="link", source=source, mount_points=tuple(points), read_only=True)


def hugging_face_cache(bundle: Bundle, site: Site, flags: Flags) -> Iterator[Binding]:
    """Bindings for the cached models and data sets, without the token that lies beside them."""
    chosen = {*bundle.recipe.env, *site.env, *flags.env} & _CACHE_VARIABLES
    if chosen or "huggingface-hub" not in bundle.manifest.image.packages:
        return
    for part, variable in (("hub", "HF_HUB_CACHE"), ("datasets", "HF_DATASETS_CACHE")):
        source = Path(os.environ.get(variable) or hostpath.hugging_face_home() / part).expanduser()
        if source.is_dir():
            points = (f"{layout.HUGGING_FACE}/{part}",)
            yield Binding(name=f"hf_{part}", kind="cache", source=os.path.realpath(source), mount_points=points)
