"""The real runtimes pull from the real registry, behind a token server, redirects or a mirror's name."""

import gzip
import hashlib
import http.client
import io
import json
import os
import platform
import tarfile

import pytest

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.bundle.store import Store
from runpack.freeze.image import bases
from runpack.freeze.image.source import ImageRequest
from runpack.recipe.image_source import ImageSource
from runpack.runtimes.apptainer import Apptainer
from tests.support.registries import AUTH, IDENTITY_TOKEN, auth_file, registries_conf, serving, with_tokens
from tests.system.image.teams import REPORT, REPORTED

OCI = "application/vnd.oci.image"
CPUS = {"x86_64": "amd64", "aarch64": "arm64"}


def ask(registry, method, path, body=None, **headers):
    connection = http.client.HTTPConnection(registry)
    connection.request(method, path, body, {"Authorization": f"Basic {AUTH}", **headers})
    with connection.getresponse() as response:
        return response.status, dict(response.headers), response.read()


def in_front_of(registry):
    """A server that lets in tokens, and that redirects each request within itself before it passes it on."""

    def answer(asked):
        if not asked.path.startswith("/moved"):
            return 307, {"Location": f"/moved{asked.path}"}, b""
        return ask(registry, asked.method, asked.path.removeprefix("/moved"), Accept=asked.headers.get("Accept", "*/*"))

    return serving(with_tokens(answer))


@pytest.fixture(scope="module")
def index(registry):
    """The name of an image for each of CPUS. Its one variable says which it is."""

    def described(kind, content):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        return {"mediaType": f"{OCI}.{kind}", "digest": digest, "size": len(content)}

    def blob(kind, content):
        upload = ask(registry, "POST", "/v2/team/cpus/blobs/uploads/")[1]["Location"].partition(registry)[2]
        assert ask(registry, "PUT", f"{upload}&digest={described(kind, content)['digest']}", content)[0] == 201
        return described(kind, content)

    def manifest(kind, tag, **keys):
        content = json.dumps({"schemaVersion": 2, "mediaType": f"{OCI}.{kind}", **keys}).encode()
        headers = {"Content-Type": f"{OCI}.{kind}"}
        assert ask(registry, "PUT", f"/v2/team/cpus/manifests/{tag}", content, **headers)[0] == 201
        return described(kind, content)

    with tarfile.open(fileobj=(files := io.BytesIO()), mode="w") as tar:
        tar.addfile(tarfile.TarInfo("empty"))
    layers, images = [blob("layer.v1.tar+gzip", gzip.compress(files.getvalue()))], []
    root = {"type": "layers", "diff_ids": [described("", files.getvalue())["digest"]]}
    for cpu in CPUS.values():
        kind = {"os": "linux", "architecture": cpu}
        config = blob("config.v1+json", json.dumps(kind | {"rootfs": root, "config": {"Env": [f"CPU={cpu}"]}}).encode())
        images.append(manifest("manifest.v1+json", cpu, config=config, layers=layers) | {"platform": kind})
    manifest("index.v1+json", "latest", manifests=images)
    return "team/cpus"


@pytest.fixture
def pull(tmp_path, monkeypatch, apptainer):
    """Makes a base in one store, with tmp_path as the home, and returns the CPU that it is for."""
    for name in list(os.environ):
        if name.startswith(("APPTAINER_", "SINGULARITY_", "DOCKER_", "REGISTRY_", "XDG_")):
            monkeypatch.delenv(name)
    for name in ("HOME", "XDG_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    store = Store(tmp_path / "store")

    def make(source, runtime=apptainer):
        request = ImageRequest(ImageSource(**{"from": source}), tmp_path, (), store, runtime, Reporter())
        content = store.path(bases.make(request).blob).read_bytes()
        return next(cpu for cpu in CPUS.values() if f"CPU={cpu}".encode() in content)

    return make


def test_nodes_with_different_cpus_share_a_store_but_not_a_base(pull, registry, index, tmp_path, monkeypatch):
    (tmp_path / "mine.json").write_text(auth_file(registry))
    monkeypatch.setenv("APPTAINER_AUTH_FILE", str(tmp_path / "mine.json"))
    for machine, cpu in CPUS.items():
        monkeypatch.setattr(platform, "machine", lambda machine=machine: machine)
        monkeypatch.setenv("APPTAINER_BUILD_ARCH", cpu)
        assert pull(f"docker://{registry}/{index}") == cpu


def test_a_token_of_podman_passes_redirects_and_a_password_for_others_does_not_replace_it(
    pull, registry, index, tmp_path, monkeypatch
):
    monkeypatch.setenv("DOCKER_USERNAME", "me")
    monkeypatch.setenv("DOCKER_PASSWORD", "of another registry")
    with in_front_of(registry) as (host, _):
        (tmp_path / "containers").mkdir()
        (tmp_path / "containers/auth.json").write_text(auth_file(host, identitytoken=IDENTITY_TOKEN))
        assert pull(f"docker://{host}/{index}") == CPUS[platform.machine()]


def test_a_runtime_with_no_auth_file_gets_the_password(pull, registry, index, tmp_path, monkeypatch, old_singularity):
    (tmp_path / "mine.json").write_text(auth_file(registry))
    monkeypatch.setenv("APPTAINER_AUTH_FILE", str(tmp_path / "mine.json"))

    assert pull(f"docker://{registry}/{index}", Apptainer(old_singularity / "singularity")) == CPUS[platform.machine()]


def test_a_mirror_that_lacks_the_image_is_named(pull, registry, index, tmp_path):
    (tmp_path / ".config/containers").mkdir(parents=True)
    (tmp_path / ".config/containers/auth.json").write_text(auth_file(registry))
    (tmp_path / ".config/containers/registries.conf").write_text(registries_conf(registry, f"{registry}/empty"))

    with pytest.raises(RunpackError, match=r"registries\.conf has Apptainer pull .* from the mirror"):
        pull(f"docker://{registry}/{index}")


def test_a_definition_file_starts_from_a_mirror_of_a_registry_that_is_down(team, registry, pushed_image):
    user = team.user
    with in_front_of(registry) as (mirror, _), serving(lambda _asked: (503, {}, b"")) as (origin, seen):
        user.write(user.home / ".config/containers/registries.conf", registries_conf(origin, f"{mirror}/team"))
        user.env["APPTAINER_AUTH_FILE"] = str(team.write("mine.json", auth_file(mirror, identitytoken=IDENTITY_TOKEN)))
        team.write("image.def", f"Bootstrap: docker\nFrom: {origin}/small\n%post\n  touch /built\n")
        team.build("image.def")

    assert seen == []
    assert team.image()["resolved"].startswith(f"{origin}/small@sha256:")
    assert team.python(REPORT) == REPORTED
