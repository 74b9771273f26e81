"""Where `checkout` writes, and what it leaves alone."""

import pytest

from runpack.base.disk import filling
from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.bundle.bundle import open_bundle
from runpack.bundle.store import Store
from runpack.reproduction.checkout import checkout
from tests.stack.system import CHECKOUT


def test_a_folder_in_use_is_refused_also_when_it_is_named_through_a_missing_one(tmp_path):
    bundle = open_bundle(CHECKOUT / "tests/fixtures/format-1/bundle.tar", Store(tmp_path / "store"))
    checkout(bundle, tmp_path / "code", None, Reporter())
    (tmp_path / "code/notes.txt").write_text("mine")

    with pytest.raises(RunpackError, match="already exists"):
        checkout(bundle, tmp_path / "missing/../code", None, Reporter())
    assert (tmp_path / "code/notes.txt").read_text() == "mine"


def test_a_failure_leaves_the_folder_as_it_was(tmp_path):
    def fail_in(name):
        with filling(tmp_path / name) as folder:
            (folder / "inner").mkdir(parents=True)
            raise KeyboardInterrupt

    (tmp_path / "empty").mkdir()
    for name in ("new", "empty"):
        with pytest.raises(KeyboardInterrupt):
            fail_in(name)
    assert list(tmp_path.rglob("*")) == [tmp_path / "empty"]
