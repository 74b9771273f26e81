"""Readies an image for Docker, and writes the command that starts a container."""

from __future__ import annotations

import sys

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle
from runpack.bundle.image import Image
from runpack.bundle.store import Store
from runpack.runtimes import apptainer, convert, engine
from runpack.runtimes.checks import Check
from runpack.runtimes.docker.image import import_base, name_of
from runpack.runtimes.forms import Form, in_form
from runpack.runtimes.runtime import ContainerSpec, Invocation, Runtime

_TASK = (sys.executable, "-E", "-m", "runpack.runtimes.docker.task")


class Docker(Runtime):
    title = "Docker"
    needs_one_machine = True
    reads_ahead = True

    def check(self) -> list[Check]:
        try:
            return [Check(self.title, True, f"engine {engine.connect().version()['Version']}")]
        except RunpackError as error:
            return [Check(self.title, False, error.message, error.hint)]

    def works_here(self, store: Store, *, dry_run: bool) -> bool:
        return engine.find() is not None

    def prepare(self, bundle: Bundle, *, dry_run: bool, reporter: Reporter) -> str:
        if dry_run:
            return "docker"
        image, version = bundle.manifest.image, engine.connect().version()["Version"]
        convert.convert(image, _forms(image), bundle.store, apptainer.find(), self.title, reporter)
        import_base(image, bundle.store, reporter)
        return f"docker version {version}"

    def invoke(self, container: ContainerSpec) -> Invocation:
        mounts = [in_form(mount, _forms(container.image)) for mount in container.mounts]
        words = [word for m in mounts for word in ("--ro" if m.read_only else "--rw", m.source.word, m.target)]
        return Invocation(
            program=[*_TASK, *([container.gpu_flag] if container.gpu_flag else [])],
            arguments=[*words, "--", name_of(container.image), *container.agent],
        )


def _forms(image: Image) -> dict[str, Form]:
    return {layer.blob.sha256: "folder" for layer in image.layers}
