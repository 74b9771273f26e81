"""`-o`, `rm` and `gc` take nothing that the user did not name."""

import shutil
from pathlib import Path

import pytest

from runpack.base.errors import RunpackError
from runpack.bundle import target
from runpack.bundle.archive import Entry
from runpack.bundle.readers import EVERYONE
from tests.stack.system import CHECKOUT

FIXTURES = CHECKOUT / "tests/fixtures/format-1"


def test_only_a_whole_bundle_is_replaced_without_force(tmp_path):
    bundle, archive = (Path(shutil.copy(FIXTURES / name, tmp_path)) for name in ("bundle.tar", "archive.tar"))
    (tmp_path / "cut.tar").write_bytes(archive.read_bytes()[:7000])
    (tmp_path / "t.py").write_text("print(1)")
    (tmp_path / "link").symlink_to(archive)
    (tmp_path / "dangling").symlink_to("nowhere")
    shutil.make_archive(tmp_path / "data", "tar", FIXTURES / "run")
    target.check(bundle, force=False)
    for file in set(tmp_path.iterdir()) - {bundle}:
        with pytest.raises(RunpackError, match="--force"):
            target.check(file, force=False)
        target.check(file, force=True)


def test_a_file_that_appears_during_the_write_is_kept(tmp_path):
    file, entries = tmp_path / "out.tar", [Entry("a", FIXTURES / "bundle.tar")]
    with pytest.raises(RunpackError, match="is not a bundle"):
        target.write(file, entries, lambda _amount: file.write_text("mine"), EVERYONE, force=False)
    assert file.read_text() == "mine" and list(tmp_path.iterdir()) == [file]
