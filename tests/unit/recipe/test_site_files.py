"""Paths and binds in a site file mean what they would in a shell, or get an error."""

import subprocess

import pytest

from runpack.base import hostpath
from runpack.base.errors import RunpackError
from runpack.base.shell import with_variables
from runpack.job import secrets
from runpack.recipe import site


@pytest.fixture
def read(tmp_path, monkeypatch):
    for name, value in {"HOME": "/home/me", "SCRATCH": "/my scratch", "LIST": "/a:b"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("UNSET", raising=False)

    def run(text):
        (tmp_path / "site.yaml").write_text(text)
        return site.read(tmp_path / "site.yaml")

    return run


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("~/s", "/home/me/s"),
        ("${SCRATCH:-/tmp}/s", "/my scratch/s"),
        ("${UNSET:-/a b;c}/s", "/a b;c/s"),
        ("${UNSET:-${SCRATCH}/x}/s", "/my scratch/x/s"),
        ("${UNSET:-~/x}/$$s", "/home/me/x/$s"),
        ("${UNSET:-${UNSET:-/tmp}}/s", "/tmp/s"),
        ("near/s", "{folder}/near/s"),
    ],
)
def test_a_path_is_the_same_whether_runpack_or_the_job_expands_it(read, tmp_path, typed, meant):
    found = read(f"store: {typed}\ntmp: {typed}")
    in_job = subprocess.check_output(["bash", "-c", f'x={with_variables(found.tmp)}; printf %s "$x"'], text=True)

    assert found.store == in_job == meant.format(folder=tmp_path)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("/a", [("/a", "/a", False)]),
        ("/a:ro", [("/a", "/a", True)]),
        ("/a::ro", [("/a", "/a", True)]),
        ("/a:~/d:rw", [("/a", "/home/me/d", False)]),
        ("${UNSET:-/a}:$SCRATCH/b:ro", [("/a", "/my scratch/b", True)]),
        ("/a:/b:ro,/c:/d", [("/a", "/b", True), ("/c", "/d", False)]),
    ],
)
def test_a_bind_is_read_as_singularity_would(read, typed, meant):
    assert read(f"binds: {typed}").mounts == meant


@pytest.mark.parametrize("text", ["binds: /a:/b:ro,nosuid", "binds: /a:b", "binds: $LIST", "tmp: $(mktemp -d)"])
def test_what_cannot_be_read_is_refused_with_its_line(read, text):
    with pytest.raises(RunpackError, match=r"site\.yaml:2: (binds|tmp): cannot"):
        read(f"name: x\n{text}")


def test_an_empty_path_flag_is_not_the_current_folder(tmp_path):
    with pytest.raises(RunpackError, match="--path output: the path is empty"):
        hostpath.typed("", "--path output")


def test_a_secret_saved_as_utf16_is_refused(read, tmp_path):
    (tmp_path / "token").write_text("abcdefgh\n", "utf-16")
    with pytest.raises(RunpackError, match="Save it as UTF-8"):
        secrets.find(["UNSET"], read("secrets: {UNSET: token}"), {})
