"""The command that starts one task's container."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from runpack.agent import layout
from runpack.bundle.image import Image
from runpack.plan.mounts import Mount
from runpack.plan.shell import Code, Place

_SPECIAL = re.compile(r'[,"\n]')


@dataclass(frozen=True)
class Container:
    image: Image
    mounts: Sequence[Mount]
    gpu_flag: str | None  # --nv or --rocm

    @property
    def agent(self) -> list[str]:
        """What runs inside. The job script adds the agent's role and the step."""
        return [self.image.python, "-I", "-S", layout.AGENT]


@dataclass(frozen=True)
class Invocation:
    program: list[str]  # the few words that stand in each srun line
    arguments: list[str]  # the rest, kept in one array
    preparation: tuple[str, ...] = ()  # lines of the job script, run once before the first step


class Runtime(Protocol):
    def invoke(self, container: Container) -> Invocation:
        """The task's own variables are in RUNPACK_TASK, which must cross into the container and no other."""


@dataclass(frozen=True)
class Singularity:
    """Apptainer or SingularityCE."""

    program: str = "singularity"
    folder: str | None = None  # where it is, since it looks for its helpers on PATH
    options: tuple[str, ...] = ()
    install_image: str | None = None  # a site's command that prints where it has put "$image"

    def invoke(self, container: Container) -> Invocation:
        base = Place("store", container.image.base.member).word
        preparation = [f"add_to_path {Place.of(self.folder).word}"] if self.folder else []
        if self.install_image:
            preparation += [f"site_install() {{\n{self.install_image.rstrip()}\n}}", f"install_image {base}"]
        return Invocation(
            program=[self.program, "exec", *([container.gpu_flag] if container.gpu_flag else [])],
            arguments=[
                *self.options,
                *("--cleanenv", "--no-home", "--no-mount", "tmp,cwd", "--pwd", "/"),
                *(word for mount in container.mounts for word in ("--mount", mount_option(mount))),
                Code('"$image"') if self.install_image else base,
                *container.agent,
            ],
            preparation=tuple(preparation),
        )


def mount_option(mount: Mount) -> Code:
    """--mount is CSV, so unlike --bind it can carry a path with a comma or a colon."""
    source = replace(mount.source, rest=mount.source.rest.replace('"', '""'))
    mark = '"' if _SPECIAL.search(source.rest) else ""
    target = '"dst=' + mount.target.replace('"', '""') + '"' if _SPECIAL.search(mount.target) else f"dst={mount.target}"
    flags = (",image-src=/" if mount.is_layer else "") + (",ro" if mount.read_only else "")
    return source.within(f"type=bind,{mark}src=", f"{mark},{target}{flags}")
