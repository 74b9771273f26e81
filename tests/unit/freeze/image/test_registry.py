"""Logins, redirects and mirrors, in the formats of Docker, Podman and the distribution API."""

import hashlib
import json
import os
from contextlib import ExitStack

import pytest

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.freeze.image.bases import logins, mirrors, pinned, registry
from runpack.freeze.image.bases.pinned import Pinned
from runpack.freeze.image.bases.repository import Repository
from tests.stack.engine import LOGIN
from tests.support.registries import AUTH, GRANTED, IDENTITY_TOKEN, auth_file, registries_conf, serving, with_tokens

DIGEST, OTHER_DIGEST = "sha256:" + "1" * 64, "sha256:" + "2" * 64
OWN_CONF = ".config/containers/registries.conf"


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    """Writes a file in a home of its own. Nothing of this machine's logins or mirrors is in reach."""
    for name in list(os.environ):
        if name.startswith(("APPTAINER_", "SINGULARITY_", "DOCKER_", "REGISTRY_", "XDG_")):
            monkeypatch.delenv(name)
    for name, value in {"HOME": tmp_path, "XDG_RUNTIME_DIR": tmp_path / "run", "PATH": tmp_path / "bin"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(mirrors, "SYSTEM_FILE", tmp_path / "etc/registries.conf")

    def write_file(name, text):
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o700)
        return file

    return write_file


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda answer: stack.enter_context(serving(answer))


def has(digest):
    return lambda _asked: (200, {"Docker-Content-Digest": digest}, b"")


def digest_at(host, scheme="docker"):
    return registry.resolve(scheme, f"{host}/a/b:1", Reporter()).digest


def test_a_password_goes_only_to_the_token_server(serve, monkeypatch):
    host, seen = serve(with_tokens(has(DIGEST)))
    for name, value in LOGIN.items():
        monkeypatch.setenv(f"APPTAINER_DOCKER_{name.upper()}", value)

    assert digest_at(host) == DIGEST
    assert [asked.authorization for asked in seen] == [None, f"Basic {AUTH}", GRANTED]
    assert seen[1].fields == {"service": "tests", "scope": "repository:a/b:pull"}


@pytest.mark.parametrize(
    ("file", "variable", "value"),
    [
        (".apptainer/docker-config.json", "", ""),
        (".singularity/docker-config.json", "", ""),
        (".docker/config.json", "", ""),
        (".docker/config.json", "DOCKER_CONFIG", "absent"),
        ("run/containers/auth.json", "", ""),  # these two are of containers-auth.json(5)
        (".config/containers/auth.json", "", ""),
        ("mine.json", "APPTAINER_AUTH_FILE", "mine.json"),
        ("mine.json", "REGISTRY_AUTH_FILE", "mine.json"),
        ("moved/docker-config.json", "APPTAINER_CONFIGDIR", "moved"),
        ("moved/config.json", "DOCKER_CONFIG", "moved"),
    ],
)
def test_a_login_is_found_wherever_a_tool_saved_it(serve, write, monkeypatch, tmp_path, file, variable, value):
    host, _ = serve(with_tokens(has(DIGEST)))
    write(".apptainer/docker-config.json", auth_file("other.invalid"))
    with pytest.raises(RunpackError, match="it is private"):
        digest_at(host)

    write(file, auth_file(host))
    if variable:
        monkeypatch.setenv(variable, str(tmp_path / value))
    assert digest_at(host) == DIGEST


@pytest.mark.parametrize(
    ("keys", "image", "chosen"),
    [
        ("r.invalid r.invalid/a r.invalid/a/c", "r.invalid/a/b", "r.invalid/a"),
        ("r.invalid/c r.invalid/a/bb r.invalid:5000", "r.invalid/a/b", None),
        ("https://r.invalid/v2/", "r.invalid/a/b", "https://r.invalid/v2/"),
        ("https://index.docker.io/v1/", "docker.io/a/b", "https://index.docker.io/v1/"),
        ("docker.io", "index.docker.io/a/b", "docker.io"),
    ],
)
def test_the_longest_key_that_fits_gives_the_login(write, keys, image, chosen):
    write(".docker/config.json", json.dumps({"auths": {k: {"username": k, "password": "x"} for k in keys.split()}}))

    login = logins.find(Repository(*image.split("/", 1)))

    assert (login and login.username) == chosen


def test_an_identity_token_is_exchanged_and_an_expired_one_is_traced_to_its_file(serve, write):
    host, _ = serve(with_tokens(has(DIGEST)))
    write(".docker/config.json", auth_file(host, auth="MDAwMDo=", identitytoken=IDENTITY_TOKEN))
    assert digest_at(host) == DIGEST

    file = write(".docker/config.json", auth_file(host, identitytoken="expired"))
    with pytest.raises(RunpackError, match=f"denies you a/b:1, with the login from {file}"):
        digest_at(host)


@pytest.mark.parametrize(("name", "secret"), [("<token>", IDENTITY_TOKEN), LOGIN.values()])
def test_a_credential_helper_gives_a_token_or_a_password(serve, write, name, secret):
    """The protocol is that of docker/docker-credential-helpers."""
    host, _ = serve(with_tokens(has(DIGEST)))
    write(".docker/config.json", json.dumps({"auths": {host: {}}, "credHelpers": {host: "vault"}}))
    with pytest.raises(RunpackError, match="docker-credential-vault is not on PATH"):
        digest_at(host)

    answer = json.dumps({"Username": name, "Secret": secret})
    write("bin/docker-credential-vault", f"#!/bin/sh\nread host\n[ \"$1 $host\" = 'get {host}' ] && echo '{answer}'")
    assert digest_at(host) == DIGEST


@pytest.mark.parametrize("text", ["{", "[]", '{"auths": [1]}', '{"auths": {"r.invalid": {"auth": "x"}}}'])
def test_a_damaged_file_of_logins_is_named(write, text):
    file = write(".docker/config.json", text)

    with pytest.raises(RunpackError, match=f"{file} is not a valid file"):
        logins.find(Repository("r.invalid", "a"))


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_keeps_the_login_within_a_host_and_drops_it_beyond(serve, write, status):
    other, seen_there = serve(has(DIGEST))
    onward = {"/v2/a/b/manifests/1": "/moved", "/moved": f"http://{other}/blob"}
    host, seen = serve(with_tokens(lambda asked: (status, {"Location": onward[asked.path]}, b"")))
    write(".docker/config.json", auth_file(host))

    assert digest_at(host) == DIGEST
    assert (seen[-1].path, seen[-1].authorization) == ("/moved", GRANTED)
    assert [(asked.method, asked.authorization) for asked in seen_there] == [("HEAD", None)]


def test_another_host_cannot_ask_for_the_login(serve, write):
    other, seen_there = serve(with_tokens(has(DIGEST)))
    host, _ = serve(lambda asked: (307, {"Location": f"http://{other}{asked.path}"}, b""))
    write(".docker/config.json", auth_file(host))

    with pytest.raises(RunpackError, match=f"sends you on to {other}"):
        digest_at(host)
    assert [asked.authorization for asked in seen_there] == [None]


def test_with_no_digest_in_the_headers_the_manifest_is_hashed(serve):
    manifest = b'{"schemaVersion": 2}'
    host, _ = serve(lambda _asked: (200, {}, manifest))

    assert digest_at(host) == f"sha256:{hashlib.sha256(manifest).hexdigest()}"


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ((200, {}, b"<html>Sign in</html>"), "not a manifest"),
        ((302, {"Location": "/again"}, b""), "redirects without end"),
        ((401, {"WWW-Authenticate": "Bearer"}, b""), "asks for a login at"),
        ((503, {}, b""), "status 503"),
    ],
)
def test_a_server_that_is_no_registry_gets_a_clear_error(serve, answer, problem):
    host, _ = serve(lambda _asked: answer)

    with pytest.raises(RunpackError, match=problem):
        digest_at(host)


def test_a_tag_means_what_the_mirror_says_unless_that_is_only_for_digests(serve, write):
    (host, seen), (mirror, seen_there) = serve(has(DIGEST)), serve(has(OTHER_DIGEST))
    conf = registries_conf(host, f"{mirror}/cache")
    write(OWN_CONF, conf)

    assert (digest_at(host), seen, seen_there[0].path) == (OTHER_DIGEST, [], "/v2/cache/a/b/manifests/1")
    assert digest_at(host, "oras") == DIGEST
    write(OWN_CONF, conf + 'pull-from-mirror = "digest-only"')
    assert digest_at(host) == DIGEST


def test_what_a_mirror_lacks_is_asked_of_the_registry_and_both_failures_are_told(serve, write):
    (host, _), (mirror, _) = serve(with_tokens(has(DIGEST))), serve(lambda _asked: (404, {}, b""))
    file = write(OWN_CONF, registries_conf(host, mirror))
    with pytest.raises(RunpackError, match=f"(?s){mirror} has no image.*{host} denies you.*{file}"):
        digest_at(host)

    write(".docker/config.json", auth_file(host))
    assert digest_at(host) == DIGEST


@pytest.mark.parametrize(
    ("files", "host", "mirror"),
    [
        ({"etc/registries.conf": "docker.io"}, "docker.io", 0),
        ({"etc/registries.conf": "index.docker.io"}, "docker.io", 0),
        ({"etc/registries.conf": "*.r.invalid"}, "eu.r.invalid", 0),
        ({"etc/registries.conf": "r.invalid/a"}, "r.invalid", None),
        ({"etc/registries.conf": "r.invalid"}, "our.invalid", None),
        ({"etc/registries.conf": "r.invalid", "etc/registries.conf.d/10.conf": "r.invalid"}, "r.invalid", 1),
        ({"etc/registries.conf.d/10.conf": "r.invalid", f"{OWN_CONF}.d/01.conf": "r.invalid"}, "r.invalid", 1),
        ({"etc/registries.conf.d/10.conf": "r.invalid", OWN_CONF: "other.invalid"}, "r.invalid", None),
    ],
)
def test_the_mirror_is_the_one_that_apptainer_takes(write, files, host, mirror):
    """As in internal/pkg/ociimage/sourcesink.go of Apptainer 1.4.5, and containers-registries.conf(5)."""
    for index, (name, prefix) in enumerate(files.items()):
        write(name, registries_conf(prefix, f"m{index}.invalid").replace("location", "prefix", 1))

    found = mirrors.find(Repository(host, "a/b"))

    assert (found and str(found.repository)) == (None if mirror is None else f"m{mirror}.invalid/a/b")


@pytest.mark.parametrize("text", ["[[registry", "registry = 1", "[[registry]]\nlocation = 'a'\nmirror = [{}]"])
def test_a_damaged_registries_conf_is_passed_over_with_a_warning(serve, write, text):
    (host, _), file, reporter, warnings = serve(has(DIGEST)), write(OWN_CONF, text), Reporter(), []
    reporter.warn = warnings.append

    assert registry.resolve("docker", f"{host}/a/b", reporter).digest == DIGEST
    assert str(file) in warnings[0]


def test_a_runtime_with_no_auth_file_gets_a_login_only_if_it_is_that_of_all_its_registries(write):
    write(".docker/config.json", auth_file("r.invalid"))
    private, public = (Pinned(Repository(host, "a"), DIGEST) for host in ("r.invalid", "other.invalid"))

    assert pinned.environment([private], {}, with_login=True)["SINGULARITY_DOCKER_PASSWORD"] == LOGIN["password"]
    assert pinned.environment([private, public], {}, with_login=True) == {}
