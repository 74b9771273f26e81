"""What release 0.1.0 wrote opens whole. tests/fixtures/README.md says how it was made."""

import json
import os
import subprocess
import tarfile
import time
from pathlib import Path

import pytest

from runpack.base.report import Reporter
from runpack.bundle.archive import Member
from runpack.bundle.bundle import open_bundle
from runpack.bundle.store import Store
from runpack.recipe.site import Site
from runpack.reproduction import experiment
from runpack.reproduction.export import export
from runpack.runs.home import Home
from tests.stack import account
from tests.stack.system import IS_ROOT

PACKED = Path(__file__).parents[1] / "fixtures/0.1.0/lab.tar.gz"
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


def test_a_released_run_exports_and_its_blobs_no_longer_look_old(tmp_path, monkeypatch):
    unpack(tmp_path)
    monkeypatch.setenv("RUNPACK_HOME", str(tmp_path / "runpack"))
    home = Home(Site())
    store, matches = home.store, Member.matches
    image = open_bundle(BUNDLE, store).manifest.image.blobs
    # The fixture lacks the image, so files of its sizes stand in for it.
    for blob in image:
        store.path(blob).touch()
        os.truncate(store.path(blob), blob.size)
    monkeypatch.setattr(Store, "has", lambda self, blob, has=Store.has: blob in image or has(self, blob))
    monkeypatch.setattr(Member, "matches", lambda self, blob, *more: blob in image or matches(self, blob, *more))

    export(str(tmp_path / "run"), tmp_path / "new.tar", home, logs=True, allow_secrets=False, reporter=Reporter())

    old, new = (experiment.find(tmp_path / name, home).ended() for name in ("archive.tar", "new.tar"))
    assert (new.record.outputs, new.record.inputs) == (old.record.outputs, old.record.inputs)
    exported, kept = ({name: list(curve) for name, curve in run.curves.named.items()} for run in (new, old))
    assert exported == kept and len(kept["loss"]) == 6
    with tarfile.open(tmp_path / "new.tar") as tar:
        assert tar.extractfile("run/logs/job.log").read() == (tmp_path / "run/logs/job.log").read_bytes()
        members = json.load(tar.extractfile("manifest.json"))["members"].values()
    assert all((store.root / "blobs/sha256" / blob["sha256"]).stat().st_mtime > time.time() - 600 for blob in members)
