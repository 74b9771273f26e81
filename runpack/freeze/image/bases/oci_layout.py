"""Rewrites what `docker save` gives as an OCI layout, which Apptainer reads without first gzipping every layer."""

from __future__ import annotations

import hashlib
import io
import json
import tarfile
from pathlib import Path
from typing import IO, Any

from runpack.base.files import chunks

_TYPE = "application/vnd.oci.image"
_COMPRESSIONS = {b"\x1f\x8b": "+gzip", b"\x28\xb5\x2f\xfd": "+zstd"}


def write(archive: Path, layout: Path) -> bool:
    """False for anything but one whole image, which is left for Apptainer to read or to refuse."""
    (layout / "blobs/sha256").mkdir(parents=True)
    try:
        with tarfile.open(archive, "r:") as tar:
            (image,) = json.load(_member(tar, "manifest.json"))
            config = _add(layout, _member(tar, image["Config"]), "config.v1+json")
            layers = [_add_layer(layout, _member(tar, name)) for name in image["Layers"]]
    except (tarfile.TarError, KeyError, TypeError, ValueError, AttributeError, RecursionError):
        return False
    manifest = {"schemaVersion": 2, "mediaType": f"{_TYPE}.manifest.v1+json", "config": config, "layers": layers}
    entry = _add(layout, io.BytesIO(json.dumps(manifest).encode()), "manifest.v1+json")
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
    (layout / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))
    return True


def _member(tar: tarfile.TarFile, name: str) -> IO[bytes]:
    """Follows links within the archive, as a layer that occurs twice is one."""
    if not (stream := tar.extractfile(name)):
        raise KeyError(name)
    return stream


def _add_layer(layout: Path, stream: IO[bytes]) -> dict[str, Any]:
    start = stream.read(4)
    stream.seek(0)
    compression = next((name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), "")
    return _add(layout, stream, f"layer.v1.tar{compression}")


def _add(layout: Path, stream: IO[bytes], kind: str) -> dict[str, Any]:
    digest, partial = hashlib.sha256(), layout / "partial"
    with partial.open("wb") as file:
        for chunk in chunks(stream):
            digest.update(chunk)
            file.write(chunk)
        size = file.tell()
    partial.replace(layout / "blobs/sha256" / digest.hexdigest())
    return {"mediaType": f"{_TYPE}.{kind}", "digest": f"sha256:{digest.hexdigest()}", "size": size}
