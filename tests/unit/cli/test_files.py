"""`files` and `inspect`, on an archive."""

import json

import pytest
from typer.testing import CliRunner

from runpack.cli import application
from tests.stack.system import CHECKOUT

ARCHIVE = str(CHECKOUT / "tests/fixtures/format-1/archive.tar")


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    for name in ("RUNPACK_HOME", "HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))


def as_json(command):
    words = [command, ARCHIVE, "--json"]
    return json.loads(CliRunner().invoke(application(words), words, catch_exceptions=False).stdout)


def test_results_are_listed_below_the_runs_id_if_its_record_names_no_folder():
    paths = [row["path"] for row in as_json("files")["wrote"]]

    assert paths == ["3fcaf500/output/metrics.json", "3fcaf500/output/model.bin"]


def test_inspect_tells_all_that_files_does_but_what_was_written():
    listed = as_json("files")
    del listed["wrote"]

    assert as_json("inspect")["run"] == listed
    assert [(row["path"], row["how"], row["files"]) for row in listed["read"]] == [("/tmp/example/data", "read", 2)]
