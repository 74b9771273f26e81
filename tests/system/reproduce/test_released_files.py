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


def test_a_released_bundle_run_archive_and_store_open_whole(old_lab):
    lab, bundle, archive = old_lab, "/srv/lab/bundle.tar", "/srv/lab/archive.tar"
    facts = lab.ask("inspect", BUNDLE)
    assert {lab.ask("inspect", file)["id"] for file in (bundle, archive)} == {facts["id"]}
    status = lab.ask("status", RUN)
    assert (status["state"], status["metrics"]["loss"]) == ("completed", 2.6696789054885857)
    assert "output/model.bin" in status["outputs"]
    assert lab.user.runpack("logs", RUN).stdout.startswith("step=10 loss=11.25\n")
    assert lab.ask("diff", archive, RUN)["same"]
    changes = lab.user.runpack("diff", bundle, RUN, check=False).stdout
    assert "rate: 0.5 -> 0.25" in changes and "added: c.txt" in changes
    for index, source in enumerate((BUNDLE, archive)):
        lab.user.runpack("checkout", source, f"code-{index}")
        assert lab.user.run("git", "status", "--porcelain", cwd=f"code-{index}").stdout == "?? notes.txt\n"
    assert "train.py /srv/lab/data 0.5 1" in lab.user.runpack("run", BUNDLE, "--dry-run").stdout

    image = [facts["image"]["base"], *(layer["blob"] for layer in facts["image"]["layers"])]
    for source in (BUNDLE, bundle):
        lacking = [problem.split()[0] for problem in lab.ask("verify", source, code=1)["problems"]]
        assert lacking == [f"blobs/sha256/{blob['sha256']}" for blob in image]

    blobs = lab.dir / "srv/lab/runpack/store/blobs/sha256"
    everything = set(blobs.iterdir())
    lab.user.runpack("rm", "--yes", BUNDLE)
    assert lab.ask("gc", "--yes")["obstacle"] is None and set(blobs.iterdir()) == everything
    lab.user.runpack("rm", "--yes", RUN)
    assert lab.ask("gc", "--yes")["freed"] and not list(blobs.iterdir())
