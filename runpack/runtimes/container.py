"""The command that starts one task's container."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from runpack.base.errors import RunpackError
from runpack.base.shell import Code, Place, library, line, with_variables
from runpack.bundle.image import Image
from runpack.paths.mounts import Mount
from runpack.runtimes.apptainer import ISOLATION, NEWER_HINT
from runpack.runtimes.runtime import ContainerSpec, Invocation

Form = Literal["gzip", "folder"]

_SPLITS_BIND = re.compile(r"[,:\n]")
_SPECIAL = re.compile(r'[,"\n]')


@dataclass(frozen=True)
class Singularity:
    """Apptainer or SingularityCE."""

    program: str = "singularity"
    folder: str | None = None  # where it is, since it looks for its helpers on PATH
    options: tuple[str, ...] = ()
    has_mount_option: bool | None = None  # None where it could not be asked
    forms: Mapping[str, Form] = field(default_factory=dict)  # by sha256, for the blobs that it cannot mount as they are
    install_image: str | None = None  # a site's command that prints where it has put "$image"
    stage_image: str | None = None  # a node-local folder

    def invoke(self, container: ContainerSpec) -> Invocation:
        setup = [f"add_to_path {Place.of(self.folder).word}"] if self.folder else []
        mounts = [_in_form(mount, self.forms) for mount in container.mounts]
        base = Place("store", _member(container.image.base.member, self.forms))
        if self.install_image:
            setup += [f"site_install() {{\n{self.install_image.rstrip()}\n}}", f"install_image {base.word}"]
            base = Place("image")
        if self.stage_image:
            blobs = container.image.blobs[1 if self.install_image else 0 :]
            staged = dict.fromkeys(_member(blob.member, self.forms) for blob in blobs)
            setup += [
                library("runpack.runtimes", "stage.sh").rstrip(),
                f"images={with_variables(self.stage_image)}/runpack-images-$UID",
                line(["stage_image", *staged]),
            ]
            moved = {Place("store", member): Place("images", member) for member in staged}
            mounts = [replace(mount, source=moved.get(mount.source, mount.source)) for mount in mounts]
            base = moved.get(base, base)
        return Invocation(
            program=[self.program, "exec", *([container.gpu_flag] if container.gpu_flag else [])],
            arguments=[*self.options, *ISOLATION, *self._mount_words(mounts), base.word, *container.agent],
            setup=tuple(setup),
        )

    def _mount_words(self, mounts: Sequence[Mount]) -> list[str]:
        paths = (path for mount in mounts for path in (mount.source.rest, mount.target))
        awkward = next(filter(_SPLITS_BIND.search, paths), None)
        if awkward and self.has_mount_option is False:
            raise RunpackError(
                f"{self.program} is too old to mount {awkward!r}, which has a comma, a colon or a line break",
                f"That takes Apptainer, or SingularityCE 3.9. {NEWER_HINT}",
            )
        if self.has_mount_option or awkward:
            return [word for mount in mounts for word in ("--mount", mount_option(mount))]
        return [word for mount in mounts for word in ("--bind", _bind_option(mount))]


@dataclass(frozen=True)
class Docker:
    """A program of runpack's that runs one container. Its layers are folders."""

    program: tuple[str, ...]
    image: str

    @staticmethod
    def forms(image: Image) -> dict[str, Form]:
        return {layer.blob.sha256: "folder" for layer in image.layers}

    def invoke(self, container: ContainerSpec) -> Invocation:
        mounts = [_in_form(mount, self.forms(container.image)) for mount in container.mounts]
        words = [word for m in mounts for word in ("--ro" if m.read_only else "--rw", m.source.word, m.target)]
        gpus = [container.gpu_flag] if container.gpu_flag else []
        return Invocation([*self.program, *gpus], [*words, "--", self.image, *container.agent])


def converted(sha256: str, form: Form) -> str:
    """Where, below the store, a blob is kept in another form."""
    return f"converted/{sha256}.{form}"


def mount_option(mount: Mount) -> Code:
    """--mount is CSV, so unlike --bind it can carry a path with a comma or a colon."""
    source = replace(mount.source, rest=mount.source.rest.replace('"', '""'))
    mark = '"' if _SPECIAL.search(source.rest) else ""
    target = '"dst=' + mount.target.replace('"', '""') + '"' if _SPECIAL.search(mount.target) else f"dst={mount.target}"
    flags = (",image-src=/" if mount.is_layer else "") + (",ro" if mount.read_only else "")
    return source.within(f"type=bind,{mark}src=", f"{mark},{target}{flags}")


def _bind_option(mount: Mount) -> Code:
    flags = ",".join([*(["image-src=/"] if mount.is_layer else []), *(["ro"] if mount.read_only else [])])
    return mount.source.within("", f":{mount.target}" + (f":{flags}" if flags else ""))


def _member(member: str, forms: Mapping[str, Form]) -> str:
    sha256 = posixpath.basename(member)
    return converted(sha256, forms[sha256]) if sha256 in forms else member


def _in_form(mount: Mount, forms: Mapping[str, Form]) -> Mount:
    if not mount.is_layer:
        return mount
    is_packed = forms.get(posixpath.basename(mount.source.rest)) != "folder"
    return replace(mount, source=Place("store", _member(mount.source.rest, forms)), is_layer=is_packed)
