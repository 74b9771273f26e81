"""Imports an image's base into the Docker engine."""

from __future__ import annotations

import os
import pwd
from pathlib import Path

from runpack.base import process
from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.bundle.image import Image
from runpack.bundle.store import Store
from runpack.runtimes import apptainer, convert, engine

_REPOSITORY = "runpack-base"


def name_of(image: Image) -> str:
    """It is for one user, whose account is written into it."""
    return f"{_REPOSITORY}:{image.base.sha256}-{os.getuid()}"


def import_base(image: Image, store: Store, reporter: Reporter) -> None:
    api, name = engine.connect(), name_of(image)
    with engine.failures("import the image", "Check that Docker's data folder has room: docker system df"):
        if api.images(name, quiet=True):
            return
        with reporter.task(f"Importing the base into Docker, once, as {_REPOSITORY}"), store.scratch() as scratch:
            root = convert.unpack(image, image.base, store, apptainer.find(), scratch / "root")
            _add_account(root)
            archive = scratch / "root.tar"
            process.run(["tar", "--create", "--owner=0", "--group=0", "--file", archive, "--directory", root, "."])
            answer = api.import_image_from_file(str(archive), *name.split(":"))
            if not api.images(name, quiet=True):  # a late failure comes as text in a successful answer
                raise OSError(answer)


def _add_account(root: Path) -> None:
    """As Apptainer does. torch, among others, fails for a uid that has no name."""
    uid, gid = os.getuid(), os.getgid()
    try:
        name = pwd.getpwuid(uid).pw_name
    except KeyError:
        name = "user"
    lines = {"passwd": f"{name}:x:{uid}:{gid}::{Path.home()}:/bin/sh\n", "group": f"{name}:x:{gid}:\n"}
    for database, line in lines.items():
        file = root / "etc" / database
        if is_within(file.resolve(), root.resolve()):  # a symlink in the image could lead to a file of the host
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(os.fsencode(line) + (file.read_bytes() if file.exists() else b""))
