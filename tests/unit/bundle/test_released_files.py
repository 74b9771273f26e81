"""What release 0.1.0 wrote opens whole. tests/fixtures/README.md says how it was made."""

import json
import os
import subprocess
import tarfile
import time

from runpack.base.report import Reporter
from runpack.bundle.archive import Member
from runpack.bundle.bundle import open_bundle
from runpack.bundle.store import Store
from runpack.recipe.site import Site
from runpack.reproduction import experiment
from runpack.reproduction.export import export
from runpack.runs.home import Home
from tests.stack.system import CHECKOUT
from tests.support.trees import git
from tests.unit.cli.test_first_format import said

PACKED = CHECKOUT / "tests/fixtures/0.1.0/lab.tar.gz"
BUNDLE, RUN = "d9e0198be973", "6f3e6ba2"


def unpack(folder):
    subprocess.run(["tar", "-xpzf", PACKED, "-C", folder], check=True)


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


def test_the_commands_that_only_look_open_a_released_bundle_run_and_archive(tmp_path, monkeypatch):
    unpack(tmp_path)
    monkeypatch.chdir(tmp_path)
    for name, folder in {"RUNPACK_HOME": "runpack", "HOME": "home", "XDG_CONFIG_HOME": "home"}.items():
        monkeypatch.setenv(name, str(tmp_path / folder))

    facts = json.loads(said("inspect", "--json", BUNDLE))
    assert {json.loads(said("inspect", "--json", file))["id"] for file in ("bundle.tar", "archive.tar")} == {
        facts["id"]
    }
    assert said("logs", "./run").startswith("step=10 loss=11.25\n")
    assert json.loads(said("diff", "--json", "archive.tar", "./run"))["same"]
    changes = said("diff", "bundle.tar", "./run", code=1)
    assert "rate: 0.5 -> 0.25" in changes and "added: c.txt" in changes
    for index, source in enumerate((BUNDLE, "archive.tar")):
        said("checkout", source, f"code-{index}")
        assert git(f"code-{index}", "status", "--porcelain") == "?? notes.txt\n"

    image = [facts["image"]["base"], *(layer["blob"] for layer in facts["image"]["layers"])]
    for source in (BUNDLE, "bundle.tar"):
        lacking = [problem.split()[0] for problem in json.loads(said("verify", "--json", source, code=1))["problems"]]
        assert lacking == [f"blobs/sha256/{blob['sha256']}" for blob in image]
