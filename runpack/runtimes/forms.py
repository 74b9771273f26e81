"""The forms in which the store keeps a blob for a runtime that cannot mount it as it is."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from runpack.base.shell import ScriptPath
from runpack.paths.mounts import Mount

Form = Literal["gzip", "squashfs", "folder"]  # the second is a base without the header that makes it a SIF
FORM_NAMES = {"gzip": "gzip images", "squashfs": "a bare SquashFS image", "folder": "plain folders"}


def converted(sha256: str, form: Form) -> str:
    """Where, below the store, a blob is kept in another form."""
    return f"converted/{sha256}.{form}"


def member_in_form(member: str, forms: Mapping[str, Form]) -> str:
    sha256 = posixpath.basename(member)
    return converted(sha256, forms[sha256]) if sha256 in forms else member


def in_form(mount: Mount, forms: Mapping[str, Form]) -> Mount:
    if not mount.is_layer:
        return mount
    is_packed = forms.get(posixpath.basename(mount.source.rest)) != "folder"
    return replace(mount, source=ScriptPath("store", member_in_form(mount.source.rest, forms)), is_layer=is_packed)
