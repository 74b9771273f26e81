"""What release 0.1.0 wrote opens whole. tests/fixtures/README.md says how it was made."""

import subprocess

import pytest

from tests.stack import account
from tests.stack.system import CHECKOUT, IS_ROOT

PACKED = CHECKOUT / "tests/fixtures/0.1.0/lab.tar.gz"
BUNDLE, RUN = "d9e0198be973", "6f3e6ba2"


def unpack(folder):
    subprocess.run(["tar", "-xpzf", PACKED, "-C", folder], check=True)


@pytest.fixture
def old_lab(lab):
    """At the path where it was made."""
    if not IS_ROOT:
        pytest.skip("only root can mount")
    folder = account.make_folder(lab.dir / "srv/lab")
    unpack(folder)
    for path in folder.rglob("*"):
        account.give(path)
    lab.user.env["RUNPACK_HOME"] = "/srv/lab/runpack"
    with lab.user.mounted("/srv", "--bind", folder.parent):
        yield lab


def test_a_released_run_and_store_open_whole(old_lab):
    lab = old_lab
    status = lab.ask("status", RUN)
    assert (status["state"], status["metrics"]["loss"]) == ("completed", 2.6696789054885857)
    assert "output/model.bin" in status["outputs"]
    assert "train.py /srv/lab/data 0.5 1" in lab.user.runpack("run", BUNDLE, "--dry-run").stdout

    blobs = lab.dir / "srv/lab/runpack/store/blobs/sha256"
    everything = set(blobs.iterdir())
    lab.user.runpack("rm", "--yes", BUNDLE)
    assert lab.ask("gc", "--yes")["obstacle"] is None and set(blobs.iterdir()) == everything
    lab.user.runpack("rm", "--yes", RUN)
    assert lab.ask("gc", "--yes")["freed"] and not list(blobs.iterdir())
