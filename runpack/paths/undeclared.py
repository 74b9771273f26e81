"""What a run needs of the host beyond its bundle's paths: those in its flags, link targets, and the model cache."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from runpack.agent import layout
from runpack.base import hostpath
from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle
from runpack.paths import classify, discover, kinds
from runpack.paths.links import link_targets
from runpack.paths.mounts import frozen_mounts
from runpack.paths.view import HostView
from runpack.recipe.site import Site
from runpack.runs.record import Binding, Flags

_CACHE_VARIABLES = {"HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE"}


def named_by_flags(
    bundle: Bundle, site: Site, flags: Flags, taken: Sequence[Binding], reporter: Reporter
) -> Iterator[Binding]:
    """Paths that this run's own flags name are treated like undeclared ones in the recipe."""
    manifest, workdir = bundle.manifest, Path(bundle.recipe.workdir)
    words = [*flags.params.values(), *flags.env.values(), *flags.arguments, *site.env.values()]
    frozen = [mount.target for mount in frozen_mounts(manifest)]
    covered = [
        point for binding in taken for point in binding.mount_points if binding.kind not in ("missing", "prefix")
    ]
    covered += [bind.target for bind in site.mounts]
    view, names = HostView(bundle, taken), [binding.name for binding in taken]

    def as_the_run_sees(path: Path) -> bytes | None:
        if not view.is_frozen(str(path)):
            return discover.read_config(path)
        content = view.read(str(path))
        if content is not None and os.access(path, os.R_OK) and path.is_file() and path.read_bytes() != content:
            reporter.warn(
                f"{path} has changed since the build, and the run gets the frozen one. To use it, build again."
            )
        return content if kinds.is_small_config(path) or not path.exists() else None

    named = discover.through_configs(discover.in_words(words, workdir), workdir, as_the_run_sees)
    named += [
        file for path in named if any(is_within(path, at) for at in frozen) for file in classify.existing_files(path)
    ]
    for path in classify.outermost_first(named):
        if classify.is_system(path) or str(path) in classify.PRIVATE_FOLDERS:
            continue
        if any(is_within(path, point) for point in frozen):
            # Something of the checkout that the bundle lacks, such as a checkpoint to evaluate. Never its code.
            is_data = os.path.exists(path) and not kinds.is_source(path.name) and not kinds.is_output_folder(path.name)
            if not (is_data and view.is_missing_from_code(str(path))):
                continue
        elif any(is_within(path, point) for point in covered):
            continue
        found = classify.describe(path, classify.free_name(path, names))
        if found.kind != "absent":
            if kinds.is_small_config(path):
                reporter.warn(f"{path} is not in the bundle: the job reads it as it is when the job starts.")
            covered += found.mount_points if found.kind == "existing" else ()
            names.append(found.name)
            is_private = os.path.isfile(path) and kinds.is_private(path)
            yield Binding.of(found.model_copy(update={"private": is_private}), Path(found.source))


def linked(bindings: Sequence[Binding]) -> Iterator[Binding]:
    """Read-only mounts for what the symlinks in the run's data lead to."""
    covered = [point for binding in bindings for point in binding.mount_points]
    for binding in [
        binding for binding in bindings if binding.kind != "missing" and not classify.is_system(binding.source)
    ]:
        prefix = os.path.basename(binding.path or "") if binding.kind == "prefix" else None
        for target in link_targets(binding.source, prefix, is_data=binding.kind in ("input", "prefix")):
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
    """Models and data sets, without the token that lies beside them."""
    chosen = {*bundle.recipe.env, *site.env, *flags.env} & _CACHE_VARIABLES
    if chosen or "huggingface-hub" not in bundle.manifest.image.packages:
        return
    for part, variable in (("hub", "HF_HUB_CACHE"), ("datasets", "HF_DATASETS_CACHE")):
        source = Path(os.environ.get(variable) or hostpath.hugging_face_home() / part).expanduser()
        if source.is_dir():
            points = (f"{layout.HUGGING_FACE}/{part}",)
            yield Binding(name=f"hf_{part}", kind="cache", source=os.path.realpath(source), mount_points=points)
