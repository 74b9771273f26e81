"""Turns the parts of the tree into blobs, and packs only those that the store has not seen."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from runpack import __version__
from runpack.base.report import counted
from runpack.bundle import sif_format
from runpack.bundle.blob import Blob
from runpack.bundle.image import LAYER_MARKER, Layer
from runpack.freeze.image import squashfs_stream
from runpack.freeze.image.entries import Generated, size_of
from runpack.freeze.image.host.bytecode import Bytecode
from runpack.freeze.image.host.layers import Part
from runpack.freeze.image.source import ImageRequest
from runpack.runtimes import squashfs

_AT_ONCE = 3  # enough to keep the cores busy while one part is read or hashed


class Packer:
    def __init__(self, request: ImageRequest, bytecode: Bytecode | None = None, salt: str = "") -> None:
        """`salt` tells apart blobs of the same files that would not serve for one another."""
        self._request = request
        self._bytecode = bytecode
        self._salt = salt
        self._packs = itertools.count()
        self._mksquashfs = squashfs.find_tool("mksquashfs", request.runtime)

    def pack(self, parts: Sequence[Part]) -> list[Layer]:
        """A layer for each part, in the same order."""
        largest_first = sorted(parts, key=lambda part: -sum(map(size_of, part.entries.values())))
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            packed = {layer.mount_points: layer for layer in pool.map(self._layer, largest_first)}
        finally:
            pool.shutdown(cancel_futures=True)
        return [packed[part.mount_points] for part in parts]

    def _layer(self, part: Part) -> Layer:
        """Installers and hard links move the times of files that stay the same, so the content has the last word."""
        marker, key = part.digests()
        if part.is_base:  # too large to read twice, and no installer of the user's touches it
            blob = self._request.once("layer", [self._salt, key], lambda: self._pack(part, marker))
        elif packed := self._recall(key):
            blob, marker = packed
        else:
            content = part.content_digest()
            blob, marker = self._recall(content) or (self._pack(part, marker), marker)
            for name in (key, content):
                self._request.store.remember("packed", self._memo(name), [blob.model_dump(), marker])
        return Layer(name=part.name, blob=blob, mount_points=part.mount_points, marker=marker, files=len(part.entries))

    def _recall(self, digest: str) -> tuple[Blob, str] | None:
        """The blob that was packed for it, and the marker in that."""
        store = self._request.store
        memo = store.recall("packed", self._memo(digest))
        return (blob, memo[1]) if memo and store.has(blob := Blob.model_validate(memo[0])) else None

    def _memo(self, digest: str) -> str:
        return f"{__version__} {self._salt} {digest}"

    def _pack(self, part: Part, marker: str) -> Blob:
        store, reporter = self._request.store, self._request.reporter
        if next(self._packs) == 0:
            what = "the environment" if self._bytecode else "the system"
            reporter.note(f"Packing {what}. Later builds pack only what has changed.")
        with store.scratch() as scratch:
            entries = dict(part.entries)
            if self._bytecode:
                entries |= self._bytecode.for_entries(part.mount_points[0], part.entries, scratch)
            entries[LAYER_MARKER] = Generated(marker.encode())
            output = scratch / "image"
            offset = sif_format.DATA_OFFSET if part.is_base else 0
            title = f"Packing {part.name} ({counted(len(entries), 'file')})"
            with reporter.task(title, sum(map(size_of, entries.values()))) as advance:
                squashfs_stream.pack(self._mksquashfs, entries, output, advance, offset=offset)
                if part.is_base:
                    sif_format.write_header(output, os.uname().machine)
                return store.adopt(output)
