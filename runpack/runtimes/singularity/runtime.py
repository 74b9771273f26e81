"""Finds Apptainer or Singularity, readies an image for it, and writes the command that starts a container."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.base.shell import ScriptPath, ShellCode, library, line, with_variables
from runpack.bundle.bundle import Bundle
from runpack.bundle.image import Image
from runpack.bundle.store import Store
from runpack.paths.classify import is_mountable, is_system
from runpack.paths.mounts import Mount, plan_mounts
from runpack.recipe.site import Site
from runpack.runtimes import apptainer, convert
from runpack.runtimes.apptainer import ISOLATION, NEWER_HINT, Apptainer
from runpack.runtimes.checks import Check
from runpack.runtimes.forms import Form, in_form, member_in_form
from runpack.runtimes.runtime import ContainerSpec, Invocation, Runtime
from runpack.runtimes.singularity import abilities, checks
from runpack.runtimes.singularity.abilities import Abilities

# Each takes 20 ms of a start, and in SingularityCE one of a node's 256 loop devices: enough for 8 tasks.
_MOST_MOUNTED_LAYERS = 30
_SPLITS_BIND = re.compile(r"[,:\n]")
_SPECIAL = re.compile(r'[,"\n]')


class Singularity(Runtime):
    """Apptainer or SingularityCE. Its name may also be that of its program, or a path."""

    title = "Singularity"

    def __init__(self, site: Site, name: str | None = None) -> None:
        super().__init__(site, name)
        self.program = name or "singularity"
        self.folder: str | None = None  # where it is, since it looks for its helpers on PATH
        self.forms: Mapping[str, Form] = {}  # by sha256, for the blobs that it cannot mount as they are
        self._configured: Mapping[str, str] = {}  # the folders of data that its settings mount, by their targets
        self._able: Abilities | None = None  # None where it could not be asked

    def check(self) -> list[Check]:
        return checks.examine(self.site, self.name)

    def works_here(self, store: Store, *, dry_run: bool) -> bool:
        found = apptainer.find(self.name)
        return found is not None and not self._abilities(found, store, dry_run).problem

    def prepare(self, bundle: Bundle, *, dry_run: bool, reporter: Reporter) -> str:
        if not (found := apptainer.find(self.name)):
            if dry_run or self.site.setup:  # the site's set-up lines may load it on the compute nodes
                return "unknown"
            raise apptainer.missing(self.name)
        image, able = bundle.manifest.image, self._abilities(found, bundle.store, dry_run)
        if able.problem:
            reporter.warn(f"{found.program} could not start a trial container on this machine: {able.problem}")
        self.program, self.folder = found.program.name, str(found.program.parent)
        binds = found.configured_binds().items()
        self._configured = {to: source for to, source in binds if is_mountable(Path(to)) and os.path.isdir(source)}
        self.forms = _forms_needed(image, able, _bound_folders(bundle, self.site, self.sees_host))
        if not dry_run:
            convert.convert(image, self.forms, bundle.store, found, able.version, reporter)
        return able.version

    def _abilities(self, found: Apptainer, store: Store, dry_run: bool) -> Abilities:
        if not self._able and self.site.install_image:  # such a site runs no image from elsewhere, so none for a trial
            self._able = abilities.assume(found)
        self._able = self._able or abilities.recall_or_probe(found, store, remember=not dry_run)
        return self._able

    def invoke(self, container: ContainerSpec) -> Invocation:
        setup = [f"add_to_path {ScriptPath.of(self.folder).word}"] if self.folder else []
        mounts = [in_form(mount, self.forms) for mount in container.mounts]
        base = ScriptPath("store", member_in_form(container.image.base.member, self.forms))
        if self.site.install_image:
            setup += [f"site_install() {{\n{self.site.install_image.rstrip()}\n}}", f"install_image {base.word}"]
            base = ScriptPath("image")
        if self.site.stage_image:
            blobs = container.image.blobs[1 if self.site.install_image else 0 :]
            staged = dict.fromkeys(member_in_form(blob.member, self.forms) for blob in blobs)
            setup += [
                library("runpack.runtimes.singularity", "stage.sh").rstrip(),
                f"images={with_variables(self.site.stage_image)}/runpack-images-$UID",
                line(["stage_image", *staged]),
            ]
            moved = {ScriptPath("store", member): ScriptPath("images", member) for member in staged}
            mounts = [replace(mount, source=moved.get(mount.source, mount.source)) for mount in mounts]
            base = moved.get(base, base)
        options = self._able.options if self._able else ()
        if container.protects_host:
            unhidden = (to for to in self._configured if not any(is_within(to, mount.target) for mount in mounts))
            mounts = [*(Mount(ScriptPath.of(self._configured[to]), to, read_only=True) for to in unhidden), *mounts]
            options = (*options, "--no-mount", "hostfs")
            setup += [library("runpack.runtimes.singularity", "read_only.sh").rstrip(), "protect_site_binds"]
        return Invocation(
            program=[self.program, "exec", *([container.gpu_flag] if container.gpu_flag else [])],
            arguments=[*options, *ISOLATION, *self._mount_words(mounts), base.word, *container.agent],
            setup=setup,
        )

    def _mount_words(self, mounts: Sequence[Mount]) -> list[str]:
        paths = (path for mount in mounts for path in (mount.source.rest, mount.target))
        awkward = next(filter(_SPLITS_BIND.search, paths), None)
        has_mount_option = self._able.has_mount_option if self._able else None
        if awkward and has_mount_option is False:
            raise RunpackError(
                f"{self.program} is too old to mount {awkward!r}, which has a comma, a colon or a line break",
                f"That takes Apptainer, or SingularityCE 3.9. {NEWER_HINT}",
            )
        if has_mount_option or awkward:
            return [word for mount in mounts for word in ("--mount", mount_option(mount))]
        return [word for mount in mounts for word in ("--bind", _bind_option(mount))]


def mount_option(mount: Mount) -> ShellCode:
    """--mount is CSV, so unlike --bind it can carry a path with a comma or a colon."""
    source = replace(mount.source, rest=mount.source.rest.replace('"', '""'))
    mark = '"' if _SPECIAL.search(source.rest) else ""
    target = '"dst=' + mount.target.replace('"', '""') + '"' if _SPECIAL.search(mount.target) else f"dst={mount.target}"
    flags = (",image-src=/" if mount.is_layer else "") + (",ro" if mount.read_only else "")
    return source.within(f"type=bind,{mark}src=", f"{mark},{target}{flags}")


def _bind_option(mount: Mount) -> ShellCode:
    flags = ",".join([*(["image-src=/"] if mount.is_layer else []), *(["ro"] if mount.read_only else [])])
    return mount.source.within("", f":{mount.target}" + (f":{flags}" if flags else ""))


def _forms_needed(image: Image, able: Abilities, bound: Sequence[str]) -> dict[str, Form]:
    """By sha256, for each blob that will not do as it is. `bound` has the mount points of host folders."""
    forms: dict[str, Form] = {}
    # Only zstd is news to old kernels and runtimes, so gzip speaks for the other compressions.
    if image.base_compression and ("zstd" if image.base_compression == "zstd" else "gzip") not in able.bases:
        forms[image.base.sha256] = "gzip" if "gzip" in able.bases else "folder"
    if "zstd" not in able.layers:
        forms |= {layer.blob.sha256: "gzip" if "gzip" in able.layers else "folder" for layer in image.layers}
    forms |= dict.fromkeys(_beyond_the_limit(image), "folder")
    if not able.nests:
        points = {point: layer.blob.sha256 for layer in image.layers for point in layer.mount_points}
        for point in sorted(points):  # a layer that becomes a folder hides those inside it in turn
            folders = [*bound, *(other for other in points if forms.get(points[other]) == "folder")]
            if any(is_within(point, folder) for folder in folders):
                forms[points[point]] = "folder"
    return forms


def _beyond_the_limit(image: Image) -> list[str]:
    """The layers to unpack so that few are mounted: those with the fewest files, which cost least as folders."""
    excess, chosen = sum(len(layer.mount_points) for layer in image.layers) - _MOST_MOUNTED_LAYERS, []
    for layer in sorted((layer for layer in image.layers if layer.files), key=lambda layer: layer.files):
        if excess > 0:
            chosen.append(layer.blob.sha256)
            excess -= len(layer.mount_points)
    return chosen


def _bound_folders(bundle: Bundle, site: Site, sees_host: bool) -> list[str]:
    mounts = plan_mounts(bundle.manifest, (), site.mounts, ScriptPath("store"))
    named = (point for path in bundle.manifest.paths for point in path.mount_points)
    in_host_folders = (mount.target for mount in mounts if sees_host and not is_system(mount.target))
    return [*(mount.target for mount in mounts if not mount.is_layer), *named, *in_host_folders]
