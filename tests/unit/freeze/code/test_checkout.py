"""A work tree comes back from its frozen form with the same files, HEAD and `git status`."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest

from runpack.bundle.code import CodeRoot
from runpack.freeze.code import git_objects
from tests.support.trees import commit, git, push, repository, snapshot, status, write

NAMES = [
    *("a.py", "b c", " lead", "trail ", "-rf", ":(top)x", "*", "[a]?", "new\nline", "tab\t", "back\\slash"),
    *(
        '"quoted"',
        "é",
        "e\u0301",
        "日本語",
        os.fsdecode(b"\xff\xfe"),
        "$(id)",
        "#x",
        "!x",
        "n" * 99,
        "n" * 200,
    ),
]


def state(folder):
    head = git(folder, "rev-parse", "HEAD", check=False), git(folder, "symbolic-ref", "HEAD", check=False)
    return snapshot(folder), status(folder), head, git(folder, "diff", "--cached", "--binary")


def round_trip(freeze, folder, **options):
    """Check out `folder` after it and all else at home is gone, and hold the result against it."""
    expected = state(folder)
    (root,) = freeze(folder, **options).roots
    assert freeze.unpack(root) == expected[0]
    for entry in Path.home().iterdir():
        if entry.is_dir():
            shutil.rmtree(entry)
    copy = freeze.checkout(CodeRoot.model_validate(json.loads(root.to_json())))
    assert state(copy) == expected
    git(copy, "fsck", "--full")
    return root, copy


def stir(folder, rng):
    """Do one thing that people do to a work tree."""
    files = sorted(snapshot(folder))
    old = rng.choice(files) if files else None
    action = rng.choice(["new"] * 4 + ["link", "edit", "delete", "chmod", "add", "add", "intend", "forget"])
    if action in ("new", "link"):
        name = "/".join(rng.choices(NAMES, k=rng.randint(1, 3)))
        for blocker in (folder / name, *(folder / name).parents):
            if blocker.is_symlink() or blocker.is_file():
                blocker.unlink()
        shutil.rmtree(folder / name, ignore_errors=True)
        size = rng.choice([0, 1, 511, 512, 513, 5000])
        write(folder, {name: Path("to", rng.choice(NAMES)) if action == "link" else rng.randbytes(size)})
    elif old is None:
        return
    elif action == "delete":
        (folder / old).unlink()
    elif action in ("add", "intend", "forget"):
        command = {"add": ["add"], "intend": ["add", "-N"], "forget": ["rm", "--cached", "-f"]}[action]
        git(folder, "--literal-pathspecs", *command, "--", old, check=False)
    elif not (folder / old).is_symlink():
        if action == "chmod":
            (folder / old).chmod(0o755)
        else:
            write(folder, {old: rng.randbytes(40)})


@pytest.mark.parametrize("seed", range(int(os.environ.get("RUNPACK_TEST_SEEDS", 20))))
def test_any_work_tree_survives(freeze, project, seed):
    rng = random.Random(seed)
    repository(project)
    for number in range(rng.randint(0, 3)):
        for _ in range(15):
            stir(project, rng)
        commit(project)
        if number == 0 and rng.random() < 0.5:
            push(project)
    if rng.random() < 0.3:
        git(project, "checkout", "--detach", check=False)
    for _ in range(rng.randint(0, 50)):
        stir(project, rng)
    round_trip(freeze, project)


def test_submodules_and_untracked_repositories_come_back(freeze, project, home):
    repository(project, {"train.py": ""})
    for name in ("moved", "edited", "not fetched"):
        git(project, "submodule", "add", repository(home / name, {"lib.py": name}), f"deps/{name}")
    commit(project)
    git(project, "submodule", "deinit", "deps/not fetched")
    head = commit(project / "deps/moved", {"lib.py": "never pushed"})
    write(project, {"deps/edited/lib.py": "edited", "deps/edited/new.py": ""})
    repository(project / "clone", {"x.py": ""})
    edited = status(project / "deps/edited")
    _, copy = round_trip(freeze, project)
    assert git(copy / "deps/moved", "rev-parse", "HEAD").strip() == head
    assert status(copy / "deps/edited") == edited


def test_an_edit_in_a_submodule_makes_the_run_dirty(freeze, project, home):
    git(repository(project, {}), "submodule", "add", repository(home / "lib", {"lib.py": ""}), "lib")
    commit(project)
    assert not freeze(project).roots[0].git.dirty
    write(project, {"lib/lib.py": "edited"})
    assert freeze(project).roots[0].git.dirty


def test_a_merge_conflict_comes_back(freeze, project):
    repository(project, {"both": "base", "gone": "base"})
    git(project, "checkout", "-b", "topic/x")
    commit(project, {"both": "theirs", "gone": "theirs"})
    git(project, "checkout", "main")
    (project / "gone").unlink()
    commit(project, {"both": "ours"})
    git(project, "merge", "topic/x", check=False)
    _, copy = round_trip(freeze, project)
    assert git(copy, "show", ":1:both", ":2:both", ":3:both") == "baseourstheirs"


def test_files_that_are_only_intended_to_be_added_come_back(freeze, project):
    repository(project, {"forgotten": "x"})
    git(project, "rm", "--cached", "forgotten")
    write(project, {"new": "x", "deleted": "x", "link": Path("new"), "empty": ""})
    git(project, "add", "empty")
    git(project, "add", "--intent-to-add", "forgotten", "new", "deleted", "link")
    for name in ("deleted", "link", "empty"):
        (project / name).unlink()
    round_trip(freeze, project)


def test_a_linked_work_tree_comes_back(freeze, project, home):
    git(repository(home / "first", {"train.py": ""}), "worktree", "add", "-b", "second", project)
    write(project, {"train.py": "edited"})
    assert round_trip(freeze, project)[0].git.branch == "second"


def test_a_sha256_repository_comes_back(freeze, project):
    write(repository(project, {"train.py": ""}, "--object-format=sha256"), {"train.py": "edited"})
    assert len(round_trip(freeze, project)[0].git.commit) == 64


def test_a_sparse_shallow_partial_clone_is_frozen_with_no_remote_in_reach(freeze, project, home):
    origin = repository(home / "origin", {"in/a": "a", "out/b": "b"})
    commit(origin, {"in/a": "2"})
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(home, "clone", "--depth=1", "--filter=blob:none", "--sparse", origin.as_uri(), project)
    git(project, "sparse-checkout", "set", "in")
    shutil.rmtree(origin)
    copy = freeze.checkout(freeze(project).roots[0])
    assert (snapshot(copy), status(copy)) == (snapshot(project), "")
    assert git(copy, "log", "--format=%H") == git(project, "log", "--format=%H")


def test_settings_and_private_ignore_rules_do_not_change_the_status(freeze, project):
    repository(project, {"run.sh": "", "text": "a\n", "local.py": ""})
    git(project, "config", "core.fileMode", "false")
    git(project, "config", "core.autocrlf", "true")
    git(project, "update-index", "--assume-unchanged", "local.py")
    (project / "run.sh").chmod(0o755)
    write(project, {"text": "a\r\n", "local.py": "mine", ".git/info/exclude": "*.yaml", "a [1] .yaml": ""})
    git(project, "add", "text")
    assert status(round_trip(freeze, project)[1]) == ""


def test_lfs_content_is_frozen_and_the_repository_is_not_touched(freeze, project):
    git(repository(project), "lfs", "install", "--local")
    git(project, "lfs", "track", "*.bin")
    commit(project, {"weights.bin": "weights", "edited.bin": "before"})
    write(project, {"edited.bin": "after!"})
    before = snapshot(project, with_git=True)
    freeze(project)
    assert snapshot(project, with_git=True) == before
    assert (round_trip(freeze, project)[1] / "weights.bin").read_text() == "weights"


def test_an_lfs_file_that_was_never_fetched_is_pointed_out(freeze, project):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    freeze(repository(project, {".gitattributes": "*.bin filter=lfs\n", "weights.bin": pointer}))
    assert "git lfs pull" in freeze.said[0]


def test_files_that_the_recipe_keeps_out_do_not_look_deleted(freeze, project):
    repository(project, {"docs/a": "", "docs/deleted": "", "train.py": ""})
    (project / "docs/deleted").unlink()
    copy = freeze.checkout(freeze(project, exclude=["docs"]).roots[0])
    assert git(copy, "status", "--short") == " D docs/deleted\n"


def test_a_subfolder_root_carries_no_file_from_the_rest_of_its_repository(freeze, project):
    repository(project, {"libs/m[1]/a.py": "1", "libs/m1/private": "private", "top": "top"})
    head = commit(project, {"top": "later"})
    write(project, {"libs/m[1]/a.py": "2", "top": "staged"})
    git(project, "add", "top")
    (root,) = freeze(project / "libs/m[1]").roots
    copy = freeze.checkout(root)
    assert set(freeze.unpack(root)) == {"a.py"}
    assert git(copy, "rev-parse", "HEAD").strip() == head
    assert git(copy, "status", "--short") == " M libs/m[1]/a.py\n"
    assert git(copy, "show", "HEAD:libs/m[1]/a.py") == "1"
    assert git(copy, "cat-file", "--batch-all-objects", "--batch-check").count("blob") == 1


def test_unpushed_commits_are_kept_and_pushed_history_is_not(freeze, project):
    repository(project, {"old": "old"})
    commit(project, {"old": "pushed"})
    push(project)
    git(project, "remote", "set-url", "origin", "https://me:hunter22@example.com/lab/x.git")
    mine = [commit(project, {"new": str(number)}) for number in range(2)][::-1]
    root, copy = round_trip(freeze, project)
    assert git(copy, "log", "--format=%H").split() == list(root.git.unpushed) == mine
    assert root.git.remote == git(copy, "remote", "get-url", "origin").strip() == "https://example.com/lab/x.git"


def test_unpushed_commits_behind_a_merge_stay_in_the_log(freeze, project):
    repository(project, {"a": ""})
    git(project, "branch", "mine")
    commit(project, {"upstream": ""})
    push(project)
    git(project, "checkout", "mine")
    behind = commit(project, {"b": ""})
    git(project, "merge", "--no-edit", "main")
    assert behind in git(round_trip(freeze, project)[1], "log", "--format=%H")


@pytest.mark.parametrize(("bound", "value", "kept"), [("MAX_COMMITS", 3, 3), ("MAX_HISTORY_BYTES", 15_000, 2)])
def test_a_long_history_with_no_remote_is_cut_and_says_so(freeze, project, monkeypatch, bound, value, kept):
    monkeypatch.setattr(git_objects, bound, value)
    repository(project)
    newest = [commit(project, {"a": str(number) * 10_000}) for number in range(8)][::-1]
    _, copy = round_trip(freeze, project)
    assert git(copy, "log", "--format=%H").split() == newest[:kept]
    assert f"newest {kept} commits" in freeze.said[0]


def test_git_describe_finds_the_tags_of_the_commits_that_a_bundle_holds(freeze, project):
    repository(project, {"a.py": ""})
    git(project, "tag", "--annotate", "--message=First", "v1.0")
    commit(project, {"a.py": "1"})
    git(project, "tag", "runs/é")
    commit(project, {"a.py": "2"})
    expected = [git(project, "describe", option) for option in ("--long", "--tags")]

    _, copy = round_trip(freeze, project)

    assert [git(copy, "describe", option) for option in ("--long", "--tags")] == expected


@pytest.mark.parametrize(
    ("text", "file_mode", "autocrlf", "remote"),
    [
        ("", True, False, None),
        ("[core]\nfileMode = No\nautocrlf = input", False, True, None),
        ("[core]\nfileMode = 0\nfileMode\nautocrlf", True, True, None),
        ('[core]\nautocrlf =\n[remote "z"]\nurl = /z\n[remote "My.fork"]\nurl = /fork', True, False, "/fork"),
        ('[remote "a"]\nurl = /a\n[remote "origin"]\nurl = /o\n[branch "main"]\nremote = .', True, False, "/o"),
        ('[remote "origin"]\nurl = /o\n[remote "up"]\nurl = /up\n[branch "main"]\nremote = up', True, False, "/up"),
    ],
)
def test_settings_are_read_as_git_reads_them(freeze, project, text, file_mode, autocrlf, remote):
    with (repository(project, {"train.py": ""}) / ".git/config").open("a") as config:
        config.write(f"{text}\n")
    recorded = freeze(project).roots[0].git
    assert (recorded.file_mode, recorded.autocrlf, recorded.remote) == (file_mode, autocrlf, remote)
