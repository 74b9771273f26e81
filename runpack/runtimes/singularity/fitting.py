"""Chooses for each part of an image a form that the runtime can and may mount, or refuses the run."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.bundle import readers
from runpack.bundle.blob import Blob
from runpack.bundle.image import Image
from runpack.bundle.store import Store
from runpack.recipe.site import Site
from runpack.runtimes.forms import Form, converted
from runpack.runtimes.singularity.abilities import Abilities
from runpack.runtimes.singularity.settings import Kind, Settings

_MOST_MOUNTED_LAYERS = 30  # each takes 25 ms of a start
_FEWEST_CONTAINERS = 8  # that a node's loop devices should be enough for, since other jobs need some too
_ASK = "Ask your administrators to change that"
_OWN_RUNTIME = "or whether you may use a runtime of your own: runpack setup --prefix DIR, with DIR/bin first on PATH."
_INSTALL = "If the site has a command that installs images, put it in `install_image` in a site file."


class Fitting(NamedTuple):
    able: Abilities
    settings: Settings
    site: Site
    store: Store
    containers: int = 1  # on one node at a time

    @property
    def stages(self) -> bool:
        """Whether the job runs copies in the site's `stage_image`. A variable there may lead anywhere."""
        folder = self.site.stage_image
        return bool(folder) and self.settings.allows_place(f"{_known_part(folder or '')}/runpack-images")

    def forms(self, image: Image, bound: Sequence[str]) -> dict[str, Form]:
        """By sha256, for each blob that will not do as it is. `bound` has the mount points of host folders."""
        self.require_mounts()
        base = self.base_form(image.base, image.base_compression)
        forms = {image.base.sha256: base} if base else {}
        forms |= {layer.blob.sha256: form for layer in image.layers if (form := self.layer_form(layer.blob))}
        forms |= dict.fromkeys(_beyond(self._most_layers(base), image, forms), "folder")
        if not self.able.nests:
            points = {point: layer.blob.sha256 for layer in image.layers for point in layer.mount_points}
            for point in sorted(points):  # a layer that becomes a folder hides those inside it in turn
                folders = [*bound, *(other for other in points if forms.get(points[other]) == "folder")]
                if any(is_within(point, folder) for folder in folders):
                    forms[points[point]] = "folder"
        return forms

    def require_mounts(self) -> None:
        """Refuse a runtime under which no form of any image would run."""
        for names in (["user bind control"], ["enable overlay", "enable underlay"]):
            if all(map(self.settings.is_set, names)):
                raise RunpackError(
                    f"{self._says(*names)}, so a run's code, data and outputs cannot be mounted in its container",
                    f"{_ASK}, {_OWN_RUNTIME}",
                )
        if self.able.is_forbidden:
            names = self.settings.notable()
            reason = self._says(*names) if names else "the runtime has an execution policy"
            raise RunpackError(
                f"{reason}, and no image starts here: {self.able.problem}",
                f"{_INSTALL} Or else: {_ASK.lower()}, {_OWN_RUNTIME}",
            )

    def base_form(self, base: Blob, compression: str | None) -> Form | None:
        """None if it will do as it is. `compression` is None for a SIF that cannot be converted."""
        has_loops = not self.able.takes_loop_devices or self._loop_devices() > 0
        if self.site.install_image:  # that takes a file, and the limits are its business
            candidates: list[tuple[Form | None, Kind]] = [(None, "sif")] if has_loops else []
        else:
            # Only zstd is news to old kernels and runtimes, so gzip speaks for the other compressions.
            own = "zstd" if compression == "zstd" else "gzip"
            can: dict[tuple[Form | None, Kind], bool] = {
                (None, "sif"): has_loops and (not compression or own in self.able.bases),
                ("gzip", "sif"): has_loops and bool(compression) and "gzip" in self.able.bases,
                ("squashfs", "squashfs"): has_loops and bool(compression) and "squashfs" in self.able.bases,
                ("folder", "dir"): bool(compression),
            }
            candidates = [candidate for candidate, is_possible in can.items() if is_possible]
        objections = []
        for form, kind in candidates:
            if self.site.install_image or not (objection := self._against(base, form, kind)):
                return form
            objections.append(objection)
        if not has_loops and all(name.startswith("allow") for name in objections):
            raise RunpackError(
                f"{self.containers} containers on a node need more than its {self.settings.loop_devices} loop devices "
                f"(`max loop devices` in {self.settings.file})",
                "Start fewer tasks on each node, or ask your administrators for `shared loop devices = yes`.",
            )
        raise self._refusal(objections[-1])

    def layer_form(self, layer: Blob) -> Form | None:
        """A folder is a bind like any other, so no limit on images applies to it."""
        if self.site.install_image and not self.settings.values:  # such a site has limits, even if they are not known
            return "folder"
        forms: dict[str, Form | None] = {"zstd": None, "gzip": "gzip"}
        mountable = (form for compression, form in forms.items() if compression in self.able.layers)
        return next((form for form in mountable if not self._against(layer, form, "squashfs")), "folder")

    def _against(self, blob: Blob, form: Form | None, kind: Kind) -> str | None:
        file = self.store.root / converted(blob.sha256, form) if form else self.store.path(blob)
        place = f"{_known_part(self.site.stage_image or '')}/runpack-images" if self.stages else file
        if not os.path.exists(file):
            return self.settings.against_own(kind, place)
        status = file.stat()
        # A blob that is shared with one group keeps that group, so it takes a copy to have another.
        if status.st_uid == os.geteuid() and (form or readers.by_mode(file).group is None):
            return self.settings.against_own(kind, place)
        return self.settings.against(kind, place, os.geteuid() if self.stages else status.st_uid, status.st_gid)

    def _loop_devices(self, others: int = 0) -> int:
        """For each container, if the node has at least `others`."""
        sharers = 1 if self.settings.shares_loop_devices else max(self.containers, others)
        return self.settings.loop_devices // sharers

    def _most_layers(self, base: Form | None) -> int:
        if not self.able.takes_loop_devices:
            return _MOST_MOUNTED_LAYERS
        return max(0, min(_MOST_MOUNTED_LAYERS, self._loop_devices(_FEWEST_CONTAINERS) - (base != "folder")))

    def _says(self, *names: str) -> str:
        return f"{self.settings.file} has {' and '.join(map(self.settings.quote, names))}"

    def _refusal(self, name: str) -> RunpackError:
        if name == "limit container paths":
            return RunpackError(
                f"{self._says(name)}, and the images are in {os.path.realpath(self.store.root)}",
                f"Set RUNPACK_HOME, or `store` in a site file, to a folder below {' or '.join(self.settings.paths)}. "
                + _INSTALL,
            )
        if name.startswith("limit"):
            return RunpackError(
                f"{self._says(name)}, which rules out the images in {self.store.root}",
                f"{_INSTALL} Or else: {_ASK.lower()}, {_OWN_RUNTIME}",
            )
        forbidden = (name for name in self.settings.notable() if name.startswith("allow container"))
        return RunpackError(
            f"{self._says(*forbidden)}, which leaves no form of the image that it can run here",
            f"{_ASK}, {_OWN_RUNTIME}",
        )


def _known_part(folder: str) -> Path:
    """Of a folder whose variables are expanded in the job."""
    return Path(posixpath.dirname(folder.partition("$")[0]) or "/" if "$" in folder else folder)


def _beyond(most: int, image: Image, forms: Mapping[str, Form]) -> list[str]:
    """The layers to unpack so that few are mounted: those with the fewest files, which cost least as folders."""
    mounted = [layer for layer in image.layers if forms.get(layer.blob.sha256) != "folder"]
    excess, chosen = sum(len(layer.mount_points) for layer in mounted) - most, []
    for layer in sorted(mounted, key=lambda layer: (not layer.files, layer.files)):
        if excess > 0:
            chosen.append(layer.blob.sha256)
            excess -= len(layer.mount_points)
    return chosen
