"""What `docker save` gives, as an OCI layout."""

import gzip
import hashlib
import io
import json
import tarfile

import pytest

from runpack.freeze.image.bases import oci_layout

IMAGE = {"Config": "config.json", "Layers": ["a/layer.tar", "b/layer.tar", "again/layer.tar"]}
FILES = {"config.json": b"{}", "a/layer.tar": b"plain", "b/layer.tar": gzip.compress(b"packed")}


def saved(folder, images):
    with tarfile.open(folder / "image.tar", "w") as tar:
        for name, content in (FILES | {"manifest.json": json.dumps(images).encode()}).items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        link = tarfile.TarInfo("again/layer.tar")
        link.type, link.linkname = tarfile.SYMTYPE, "../a/layer.tar"
        tar.addfile(link)
    return folder / "image.tar"


def test_the_config_and_the_layers_keep_their_bytes_and_order(tmp_path):
    def read(entry):
        content = (tmp_path / "blobs" / entry["digest"].replace(":", "/")).read_bytes()
        assert (entry["digest"], entry["size"]) == (f"sha256:{hashlib.sha256(content).hexdigest()}", len(content))
        return content

    assert oci_layout.write(saved(tmp_path, [IMAGE]), tmp_path)
    (entry,) = json.loads((tmp_path / "index.json").read_text())["manifests"]
    manifest = json.loads(read(entry))
    assert list(map(read, [manifest["config"], *manifest["layers"]])) == [*FILES.values(), b"plain"]
    assert [layer["mediaType"].rpartition(".")[2] for layer in manifest["layers"]] == ["tar", "tar+gzip", "tar"]


@pytest.mark.parametrize("images", [[], [IMAGE, IMAGE], [IMAGE | {"Layers": ["absent"]}], [IMAGE | {"Config": 1}], 7])
def test_anything_but_one_whole_image_is_left_to_apptainer(tmp_path, images):
    assert not oci_layout.write(saved(tmp_path, images), tmp_path)
