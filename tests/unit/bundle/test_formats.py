"""Files of format 1 stay readable, and no file at all gets a traceback or a write in the wrong place."""

import contextlib
import io
import random
import shutil
import tarfile
from pathlib import Path

import pytest

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.bundle.bundle import open_bundle
from runpack.recipe.site import Site
from runpack.reproduction import differences, experiment
from runpack.reproduction.checkout import checkout
from runpack.reproduction.reproduce import preview
from runpack.reproduction.verdict import compare
from runpack.runs.home import Home
from runpack.upkeep.verify import verify
from tests.stack.system import CHECKOUT
from tests.support.experiments import flip, forge

FIXTURES = CHECKOUT / "tests/fixtures/format-1"
ODD_VALUES = [None, True, -1, 0, 10**30, 1.5, "", ".", "..", "/", "../../x", "/a/../b", "a\0b", "\ud800", [], [[]], {}]


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("RUNPACK_HOME", str(tmp_path / "runpack"))
    return Home(Site())


@pytest.mark.parametrize("part", ["manifest", "record"])
def test_a_newer_format_is_refused_by_name(part, home, tmp_path):
    newer = forge(FIXTURES / "archive.tar", tmp_path / "newer.tar", **{part: lambda data: data.update(format=2)})
    with pytest.raises(RunpackError, match=r"has format 2, and this runpack reads format 1\nUpgrade"):
        experiment.find(newer, home)


@pytest.mark.parametrize(
    "edit",
    [
        lambda manifest: manifest["code"][0].update(name="../../out"),
        lambda manifest: manifest["code"][0].update(name=".files"),
        lambda manifest: manifest["code"].append(manifest["code"][0]),
        lambda manifest: manifest["paths"][0].update(name="../out", kind="output"),
        lambda manifest: manifest["paths"][0].update(mount_points=["/runpack/agent/x"]),
        lambda manifest: manifest["members"].update({"../out": manifest["members"]["recipe.json"]}),
        lambda manifest: manifest["image"]["base"].update(sha256="../../out"),
    ],
)
def test_a_manifest_that_points_outside_its_folders_is_refused(edit, home, tmp_path):
    with pytest.raises(RunpackError, match="is not valid"):
        open_bundle(forge(FIXTURES / "bundle.tar", tmp_path / "forged.tar", manifest=edit), home.store)


@pytest.mark.parametrize("option", ["--output=/ran", "--wrap=true", "--bbf=/hook", "--export=ALL,A=b", "--new=/hook"])
def test_a_recipe_whose_sbatch_options_reach_the_host_is_refused(option, home, tmp_path):
    def recipe_with(option):
        def edit(recipe):
            recipe.setdefault("resources", {})["sbatch"] = [option]

        return open_bundle(forge(FIXTURES / "bundle.tar", tmp_path / "forged.tar", recipe=edit), home.store).recipe

    recipe_with("--comment=fine")
    with pytest.raises(RunpackError, match=r"sbatch|host files"):
        recipe_with(option)


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.CHRTYPE])
def test_a_smuggled_member_is_named_and_never_written(kind, home, tmp_path):
    file = Path(shutil.copy(FIXTURES / "bundle.tar", tmp_path))
    with tarfile.open(file, "a") as tar:
        member = tarfile.TarInfo("../../smuggled")
        member.type, member.linkname = kind, "/etc/passwd"
        tar.addfile(member, io.BytesIO())
    assert "../../smuggled" in verify(str(file), home.store, Reporter()).problems[0]
    with contextlib.suppress(RunpackError):
        checkout(open_bundle(file, home.store), tmp_path / "a/b", None, Reporter())
    assert not list(tmp_path.parent.rglob("smuggled"))


def test_a_flipped_bit_or_a_cut_anywhere_is_found(home, tmp_path):
    sound, file, chance = (FIXTURES / "archive.tar").read_bytes(), tmp_path / "damaged.tar", random.Random(1)
    lacks_image = verify(str(FIXTURES / "archive.tar"), home.store, Reporter()).problems
    for _ in range(400):
        offset, is_cut = chance.randrange(len(sound)), chance.random() < 0.2
        if offset % 512 == 155:  # the blank after a header's checksum, which no tar reads
            continue
        file.write_bytes(sound[:offset] if is_cut else sound)
        if not is_cut:
            flip(file, offset)
        with contextlib.suppress(RunpackError):  # a flip can turn format 1 into a newer one
            assert set(verify(str(file), home.store, Reporter()).problems) - set(lacks_image), offset


@pytest.mark.parametrize("part", ["manifest", "recipe", "record"])
def test_any_value_in_any_field_gives_a_result_or_a_clear_error(part, home, tmp_path):
    chance, file, data = random.Random(2), tmp_path / "forged.tar", tmp_path / "data"
    data.mkdir()
    sound = experiment.find(FIXTURES / "archive.tar", home)
    complete = forge(FIXTURES / "archive.tar", tmp_path / "complete.tar", manifest=_with_a_toy_image)
    options = {"run_dir": None, "reporter": Reporter(), "paths": {"data": data}, "local": True}
    assert "train.py" in preview(complete, **options)

    def spoil(document):
        holder, key = chance.choice(list(_places(document)))
        holder[key] = chance.choice(ODD_VALUES)
        print(key, repr(holder[key]))

    for _ in range(80):
        forge(complete, file, **{part: spoil})
        with contextlib.suppress(RunpackError):
            verify(str(file), home.store, Reporter())
            found = experiment.find(file, home)
            differences.drift(sound, found)
            compare(found.ended(), sound.ended(), found.bundle.recipe)
            preview(file, **options)
    assert {path.name for path in tmp_path.iterdir()} <= {"forged.tar", "complete.tar", "data", "runpack"}
    assert not list(data.iterdir())


def _with_a_toy_image(manifest):
    """Any blob that the file holds will do, as nothing is started."""
    for blob in (manifest["image"]["base"], manifest["image"]["layers"][0]["blob"]):
        del manifest["members"][f"blobs/sha256/{blob['sha256']}"]
        blob.update(manifest["code"][0]["tar"])
    manifest["image"]["programs"] = ["python"]


def _places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if key != "members":
            yield value, key
            yield from _places(item) if isinstance(item, dict | list) else ()
