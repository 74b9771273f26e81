"""A mount as the value of --mount or --bind."""

from __future__ import annotations

from dataclasses import replace

from runpack.base.regex import Regex
from runpack.base.shell import ShellCode
from runpack.paths.mounts import Mount

_SPECIAL = Regex(r'[,"\n]')


def mount_option(mount: Mount) -> ShellCode:
    """--mount is CSV, so unlike --bind it can carry a path with a comma or a colon."""
    source = replace(mount.source, rest=mount.source.rest.replace('"', '""'))
    mark = '"' if _SPECIAL.search(source.rest) else ""
    target = '"dst=' + mount.target.replace('"', '""') + '"' if _SPECIAL.search(mount.target) else f"dst={mount.target}"
    flags = (",image-src=/" if mount.is_layer else "") + (",ro" if mount.read_only else "")
    return source.within(f"type=bind,{mark}src=", f"{mark},{target}{flags}")


def bind_option(mount: Mount) -> ShellCode:
    flags = ",".join([*(["image-src=/"] if mount.is_layer else []), *(["ro"] if mount.read_only else [])])
    return mount.source.within("", f":{mount.target}" + (f":{flags}" if flags else ""))
