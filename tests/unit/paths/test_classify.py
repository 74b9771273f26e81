"""What becomes of a path that a recipe, a run's flags or another source names."""

import json
from typing import get_args

import pytest

from runpack.base.errors import RunpackError
from runpack.base.shell import ScriptPath
from runpack.bundle.path_kinds import KINDS, ManifestKind
from runpack.paths import sources
from runpack.paths.mounts import Mount
from runpack.paths.need import Access, Need, Requester
from tests.support.trees import write


def test_a_new_source_of_needs_reaches_the_mount_plan(project, tmp_path, monkeypatch):
    write(tmp_path, {"weights/model.pt": "", "notes/today": ""})
    weights, notes, toy = tmp_path / "weights", tmp_path / "notes", Requester("toy", is_explicit=False)
    project.build()
    before = project.mounts()

    def needs(_run):
        return [Need(weights / "model.pt", toy), Need(weights, toy, Access.READ), Need(notes, toy)]

    monkeypatch.setattr(sources, "SOURCES", (*sources.SOURCES, needs))

    assert [mount for mount in project.mounts() if mount not in before] == [
        Mount(ScriptPath.of(str(weights)), str(weights), read_only=True),
        Mount(ScriptPath.of(str(notes)), str(notes)),
    ]


@pytest.mark.parametrize(
    ("named", "kind", "mounted"),
    [("data/rows", "existing", "data/rows"), ("data/corpus", "prefix", "data"), ("data/new/deep", "missing", "data")],
)
def test_a_path_is_treated_alike_in_the_recipe_and_in_a_runs_flags(project, tmp_path, named, kind, mounted):
    write(tmp_path, {"data/rows": "", "data/corpus.bin": ""})
    project.build(tmp_path / named)
    (by_recipe,) = project.locate()
    project.build()

    assert project.locate(tmp_path / named) == (by_recipe,)
    assert (by_recipe.kind, by_recipe.source) == (kind, str(tmp_path / mounted))


def test_flags_add_no_mount_for_what_a_run_sees_already_or_cannot_have(project, tmp_path):
    write(tmp_path, {"data/rows": "", "other/data": ""})
    project.build(recipe="inputs: {data: ../data}")

    found = project.locate("../data/rows", "main.py", "/etc/hosts", "/tmp", "/home/alice/data", "../other/data")

    assert [(binding.name, binding.read_only) for binding in found] == [("data", True), ("data_2", False)]


def test_only_a_path_that_the_recipe_names_is_required(project, tmp_path):
    write(tmp_path, {"named/rows": "", "linked/rows": "", "project/main.py": ""})
    (project.root / "data").symlink_to(tmp_path / "linked")

    assert {path.name: path.required for path in project.build("../named")} == {"named": True, "linked": False}


def test_a_list_of_files_becomes_their_folder_and_prose_or_a_stale_path_becomes_nothing(project, tmp_path):
    images = [f"{tmp_path}/images/{number}.png" for number in range(80)]
    listing = {"images": images, "text": "see / and .. and /mnt or /media here", "default": "/home/alice/data"}
    write(tmp_path, dict.fromkeys(images, "") | {"project/train.json": json.dumps(listing)})

    assert [(path.source, path.kind) for path in project.build("train.json")] == [
        ("/home/alice/data", "absent"),
        (f"{tmp_path}/images", "existing"),
    ]


def test_build_warns_where_an_isolated_run_will_not_see_what_its_author_may_expect(project):
    write(project.root, {".gitignore": "checkpoints/\n", "config.yaml": "data: ~/data", "checkpoints/last.pt": ""})

    project.build("config.yaml", "checkpoints", "/tmp", "../new/deep", recipe="isolated: true")

    for warning in ("names ~/data", "starts without", "/tmp is private", "a run sees all of"):
        assert warning in "\n".join(project.said)


def test_build_has_words_for_every_kind_that_a_manifest_may_hold():
    assert set(get_args(ManifestKind)) == {name for name, kind in KINDS.items() if kind.wording}


def test_a_repointed_link_leads_to_its_new_target_and_the_old_one_stays_where_it_is(project, tmp_path):
    write(tmp_path, {"v1/a": "1", "v2/a": "2"})
    (current := tmp_path / "current").symlink_to("v1")
    project.build(recipe=f"inputs: {{data: {current}}}")
    current.unlink()
    current.symlink_to("v2")

    shown = {point: binding.source for binding in project.locate() for point in binding.mount_points}

    assert shown == {f"{tmp_path}/{at}": f"{tmp_path}/{of}" for at, of in (("current", "v2"), ("v2",) * 2, ("v1",) * 2)}


def test_links_into_the_folder_that_they_stand_in_for_are_refused(project, tmp_path):
    write(tmp_path, {"full/a": "1", "copy/a": "1", "subset/b": ""})
    (tmp_path / "subset/a").symlink_to(tmp_path / "full/a")
    (tmp_path / "copy/alias").symlink_to(tmp_path / "full/a")
    project.build(recipe=f"inputs: {{data: {tmp_path}/full}}")

    assert project.locate(data=f"{tmp_path}/copy")[0].source == f"{tmp_path}/copy"
    with pytest.raises(RunpackError, match="subset/a leads into"):
        project.locate(data=f"{tmp_path}/subset")
