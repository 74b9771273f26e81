"""The header of a SIF file, which is what Apptainer and Singularity run.

Written here because `apptainer sif` stamps a random id and the time into it, and copies the data.
"""

from __future__ import annotations

import json
import struct
from pathlib import Path
from typing import IO, NamedTuple

from runpack.base.errors import RunpackError

DATA_OFFSET = 4096

_MAGIC = b"SIF_MAGIC\0"
# Launch script, magic, version, CPU, id; created, modified, free and total descriptors,
# offset and size of the descriptors, offset and size of the data.
_HEADER = struct.Struct("<32s10s3s3s16s8q")
# Type, used, id, group, link; offset, size, padded size, created, modified, uid, gid; name;
# and for a partition: file system, role, CPU.
_DESCRIPTOR = struct.Struct("<i?3I7q128s2i376s")
_PARTITION, _FIRST_GROUP, _SQUASHFS, _ROOT_FILE_SYSTEM = 0x4004, 0xF0000001, 1, 2
_OVERLAY = 4
_SUPERBLOCK = struct.Struct("<4s16xH")  # of SquashFS: magic, compression
_COMPRESSIONS = {1: "gzip", 2: "lzma", 3: "lzo", 4: "xz", 5: "lz4", 6: "zstd"}
_CPU_CODES = {"x86_64": b"02", "aarch64": b"04", "ppc64le": b"06", "s390x": b"11", "riscv64": b"12"}


class Root(NamedTuple):
    offset: int
    compression: str


class _Part(NamedTuple):
    kind: int
    role: int
    name: bytes
    offset: int
    size: int


def write_header(file: Path, architecture: str) -> None:
    """Make a SIF of a file that holds a SquashFS root file system at DATA_OFFSET."""
    cpu = _CPU_CODES.get(architecture, b"00")
    size = file.stat().st_size - DATA_OFFSET
    sections = (_HEADER.size, _DESCRIPTOR.size, DATA_OFFSET, size)
    header = _HEADER.pack(b"#!/usr/bin/env run-singularity\n", _MAGIC, b"01", cpu, b"", 0, 0, 0, 1, *sections)
    place = (DATA_OFFSET, size, size, 0, 0, 0, 0)
    root = _DESCRIPTOR.pack(_PARTITION, True, 1, _FIRST_GROUP, 0, *place, b"", _SQUASHFS, _ROOT_FILE_SYSTEM, cpu)
    with file.open("r+b") as stream:
        stream.write(header + root)


def check(file: Path) -> None:
    """Refuse a file that is not a whole SIF."""
    with file.open("rb") as stream:
        _, magic, *_, data_offset, data_size = _HEADER.unpack(stream.read(_HEADER.size).ljust(_HEADER.size))
    if magic != _MAGIC:
        raise RunpackError(f"{file} is not a SIF image", "Make one with: apptainer build image.sif SOURCE")
    if file.stat().st_size < data_offset + data_size:
        raise RunpackError(f"{file} is cut short", "Copy or build it again.")


def find_root(file: Path) -> Root | None:
    """None unless one plain SquashFS is all that runs: it may be ext3, be encrypted or have an overlay."""
    with file.open("rb") as stream:
        offsets = {part.role: part.offset for part in _parts(stream) if part.kind == _PARTITION}
        if _ROOT_FILE_SYSTEM not in offsets or _OVERLAY in offsets:
            return None
        stream.seek(offsets[_ROOT_FILE_SYSTEM])
        magic, code = _SUPERBLOCK.unpack(stream.read(_SUPERBLOCK.size))
    return Root(offsets[_ROOT_FILE_SYSTEM], _COMPRESSIONS.get(code, "unknown")) if magic == b"hsqs" else None


def oci_variables(file: Path) -> dict[str, str]:
    """The ENV of the Docker or OCI image that it was made from."""
    with file.open("rb") as stream:
        for part in _parts(stream):
            if part.name == b"oci-config.json":
                stream.seek(part.offset)
                lines = json.loads(stream.read(part.size)).get("Env") or ()
                return dict(line.split("=", 1) for line in lines if "=" in line)
    return {}


def require_root(file: Path) -> Root:
    if root := find_root(file):
        return root
    raise RunpackError(
        f"cannot unpack {file}: it is encrypted, holds an ext3 file system or has an overlay inside",
        "Make a plain image of it, and build the bundle from that: apptainer build plain.sif IMAGE",
    )


def _parts(stream: IO[bytes]) -> list[_Part]:
    *_, count, start, _, _, _ = _HEADER.unpack(stream.read(_HEADER.size))
    stream.seek(start)
    descriptors = _DESCRIPTOR.iter_unpack(stream.read(count * _DESCRIPTOR.size))
    return [
        _Part(kind, role, name.rstrip(b"\0"), offset, size)
        for kind, used, _, _, _, offset, size, *_, name, _, role, _ in descriptors
        if used
    ]
