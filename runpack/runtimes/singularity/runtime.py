"""Finds Apptainer or Singularity, readies an image for it, and writes the command that starts a container."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.base.shell import ScriptPath, library, line, with_variables
from runpack.bundle.bundle import Bundle
from runpack.bundle.image import Image
from runpack.bundle.store import Store
from runpack.paths import trust
from runpack.paths.classify import is_mountable, is_system
from runpack.paths.mounts import Mount, plan_mounts
from runpack.recipe.site import Site
from runpack.runtimes import apptainer, convert
from runpack.runtimes.apptainer import ISOLATION, NEWER_HINT, Apptainer
from runpack.runtimes.checks import Check
from runpack.runtimes.forms import Form, in_form, member_in_form
from runpack.runtimes.runtime import ContainerSpec, Invocation, Runtime
from runpack.runtimes.singularity import abilities, checks, site_binds
from runpack.runtimes.singularity.abilities import SPLITS_BIND, Abilities
from runpack.runtimes.singularity.fitting import Fitting
from runpack.runtimes.singularity.mount_options import bind_option, mount_option
from runpack.runtimes.singularity.site_binds import SiteBinds


class Singularity(Runtime):
    """Apptainer or SingularityCE. Its name may also be that of its program, or a path."""

    title = "Singularity"

    def __init__(self, site: Site, name: str | None = None) -> None:
        super().__init__(site, name)
        self.program = name or "singularity"
        self.folder: str | None = None  # where it is, since it looks for its helpers on PATH
        self.forms: Mapping[str, Form] = {}  # by sha256, for the blobs that it cannot mount as they are
        self._stages = bool(site.stage_image)
        self._site_binds = SiteBinds()
        self._able: Abilities | None = None  # None where it could not be asked
        self._is_own = False

    def check(self) -> list[Check]:
        return checks.examine(self.site, self.name)

    def works_here(self, store: Store, *, dry_run: bool) -> bool:
        found = apptainer.find(self.name)
        return found is not None and not self._abilities(found, store, dry_run).problem

    def prepare(self, bundle: Bundle, *, dry_run: bool, reporter: Reporter) -> str:
        found = apptainer.find(self.name)
        if not (found or dry_run or self.site.setup):  # the site's set-up lines may load it on the compute nodes
            raise apptainer.missing(self.name)
        able = self._abilities(found, bundle.store, dry_run) if found else Abilities()
        if able.has_bare_helpers and self.are_helpers_signalled():
            able = _without_helpers(able, reporter)
        fitting = Fitting(able, able.settings, self.site, bundle.store, self.containers)
        may_be_more = bool(self.site.setup) and able.skips_binds
        self._site_binds = SiteBinds.of(fitting.settings, bundle.manifest, may_be_more=may_be_more)
        bound = [
            *_bound_folders(bundle, self.site, self.sees_host),
            *(() if able.skips_binds else self._site_binds.sources),
        ]
        images = (bundle.manifest.image, *bundle.manifest.containers.values())
        self.forms = {sha256: form for image in images for sha256, form in fitting.forms(image, bound).items()}
        self._stages, self._is_own = fitting.stages, trust.is_own(bundle)
        if self.site.stage_image and not self._stages:
            limit = fitting.settings.quote("limit container paths")
            reporter.warn(f"the job goes without `stage_image`, which lies outside the runtime's {limit}")
        if found:
            self.program, self.folder = found.program.name, str(found.program.parent)
        if found and able.problem:
            reporter.warn(f"{found.program} could not start a trial container on this machine: {able.problem}")
        for image in () if dry_run else images:
            convert.convert(image, self.forms, bundle.store, found, able.version if found else self.title, reporter)
            self._regroup(image, fitting)
        return able.version

    def _abilities(self, found: Apptainer, store: Store, dry_run: bool) -> Abilities:
        if not self._able and self.site.install_image:  # such a site runs no image from elsewhere, so none for a trial
            self._able = abilities.assume(found)
        self._able = self._able or abilities.recall_or_probe(found, store, remember=not dry_run)
        return self._able

    def _regroup(self, image: Image, fitting: Fitting) -> None:
        """Give what is mounted as an image to a group that `limit container groups` names."""
        if (group := fitting.settings.own_group()) is None:
            return
        layers = (layer.blob for layer in image.layers if self.forms.get(layer.blob.sha256) != "folder")
        for blob in (*(() if self.site.install_image else [image.base]), *layers):
            file = fitting.store.root / member_in_form(blob.member, self.forms)
            if not fitting.settings.allows_group(file.stat().st_gid):
                convert.give_to_group(blob, self.forms.get(blob.sha256), fitting.store, group)

    def invoke(self, container: ContainerSpec) -> Invocation:
        setup = [f"add_to_path {ScriptPath.of(self.folder).word}"] if self.folder else []
        mounts = [in_form(mount, self.forms) for mount in container.mounts]
        base = ScriptPath("store", member_in_form(container.image.base.member, self.forms))
        if self.site.install_image:
            setup += [f"site_install() {{\n{self.site.install_image.rstrip()}\n}}", f"install_image {base.word}"]
            base = ScriptPath("image")
        if self.site.stage_image and self._stages:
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
        able = self._able or Abilities()
        options, unwanted = able.options, self._site_binds.in_the_way(mounts)
        unwanted += self._site_binds.over_python(container.image, mounts) if able.skips_binds else ()
        if self.site.setup:
            points = (mount.target for mount in mounts if mount.is_layer or mount.host_path != mount.target)
            setup.append(line(["drop_site_binds_around", *(point for point in points if is_mountable(Path(point)))]))
        if container.protects_host:
            shown = (target for target in self._site_binds.shown(mounts) if target not in unwanted)
            mounts = [
                *(Mount(ScriptPath.of(self._site_binds.sources[to]), to, read_only=True) for to in shown),
                *mounts,
            ]
            setup += [library("runpack.runtimes.singularity", "read_only.sh").rstrip(), "protect_site_binds"]
        if unwanted and able.skips_binds:
            options = (*options, "--no-mount", ",".join(unwanted))
        elif unwanted:
            covers, lines = site_binds.cover(unwanted, mounts)
            mounts, setup = [*covers, *mounts], [*setup, *lines]
        setup += [line(["shield_helpers", self.program]), *self._node_cache(able)]
        return Invocation(
            program=[self.program, "exec", *([container.gpu_flag] if container.gpu_flag else [])],
            arguments=[*options, *ISOLATION, *self._mount_words(mounts), base.word, *container.agent],
            setup=setup,
        )

    def _node_cache(self, able: Abilities) -> list[str]:
        """Not for someone else's bundle: it would be unpacked on the host, and hold the host's folders open."""
        if not (able.unsquashfs and self._is_own and self.site.node_cache_gb):
            return []
        folder, most = self.site.node_cache, self.site.node_cache_gb * 10**9 // 1024
        return [
            library("runpack.runtimes.singularity", "node_cache.sh").rstrip(),
            # The job can do without, so an unset variable must not end it.
            f'node_cache=$(folder={with_variables(folder)} && echo "$folder") || true'
            if folder
            else "node_cache=$store",
            line(["offer_node_cache", "named" if folder else "default", str(most), able.unsquashfs]),
        ]

    def _mount_words(self, mounts: Sequence[Mount]) -> list[str]:
        paths = (path for mount in mounts for path in (mount.source.rest, mount.target))
        awkward = next(filter(SPLITS_BIND.search, paths), None)
        has_mount_option = self._able.has_mount_option if self._able else None
        if awkward and has_mount_option is False:
            raise RunpackError(
                f"{self.program} is too old to mount {awkward!r}, which has a comma, a colon or a line break",
                f"That takes Apptainer, or SingularityCE 3.9. {NEWER_HINT}",
            )
        if has_mount_option or awkward:
            return [word for mount in mounts for word in ("--mount", mount_option(mount))]
        return [word for mount in mounts for word in ("--bind", bind_option(mount))]


def _without_helpers(able: Abilities, reporter: Reporter) -> Abilities:
    """As if it could mount no image. A signal to its FUSE programs would take the image from a program that saves."""
    if not able.settings.is_set("allow container dir"):
        return able.model_copy(update={"bases": (), "layers": ()})
    reporter.warn(
        "the program may be unable to save when Slurm ends the job: the cluster's process tracker signals the "
        f"runtime's FUSE too, and {able.settings.quote('allow container dir')} rules out an image that needs none. "
        "A runtime of your own has no such trouble: runpack setup --prefix DIR, with DIR/bin first on PATH."
    )
    return able


def _bound_folders(bundle: Bundle, site: Site, sees_host: bool) -> list[str]:
    mounts = plan_mounts(bundle.manifest, (), site.mounts, ScriptPath("store"))
    named = (point for path in bundle.manifest.paths for point in path.mount_points)
    in_host_folders = (mount.target for mount in mounts if sees_host and not is_system(mount.target))
    return [*(mount.target for mount in mounts if not mount.is_layer), *named, *in_host_folders]
