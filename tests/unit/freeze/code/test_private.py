"""What a build leaves out is in no byte of the code tar or of the git objects."""

import os
import shutil
import tracemalloc
from pathlib import Path

import pytest

from runpack.base.git import git_at
from runpack.freeze.code.git_withheld import Version, WalkResult, withheld_blobs
from runpack.paths import filetypes
from runpack.recipe.patterns import Patterns
from tests.support.trees import PRIVATE_KEY, commit, git, repository, status, write
from tests.unit.freeze.code.test_selection import below, reasons

CANARY = "canary-7Qx91"


def without_canary(freeze, frozen):
    """A checkout of the bundle, in which the everyday commands work."""
    (root,) = frozen.roots
    assert not any(CANARY.encode() in freeze.store.path(blob).read_bytes() for blob in root.blobs)
    copy = freeze.checkout(root)
    for marker in copy.rglob(".git"):
        assert CANARY not in git(marker.parent, "cat-file", "--batch-all-objects", "--batch")
        for command in (["status"], ["log"], ["diff"], ["diff", "HEAD"], ["diff", "--cached"], ["fsck"]):
            git(marker.parent, *command)
    return copy


def close(folder, *names):
    for name in names:
        (folder / name).chmod(0o700 if (folder / name).is_dir() else 0o600)


def test_excluded_and_declared_files_are_kept_by_name_only_and_the_checkout_works(freeze, project):
    repository(project, {"t.py": "1", "docs/old": f"0 {CANARY}", "docs/a": f"1 {CANARY}", "data/x": f"2 {CANARY}"})
    (project / "docs/old").unlink()
    head = commit(project, {"t.py": "2", "data/x": f"3 {CANARY}", "a.ipynb": f"4 {CANARY}"})
    write(project, {"data/x": f"5 {CANARY}", "data/new": f"6 {CANARY}", "t.py": "3"})
    git(project, "add", "data")
    (project / "a.ipynb").unlink()
    freeze(project)  # what this build remembers must not serve the next
    copy = without_canary(freeze, freeze(project, exclude=["docs/", "*.ipynb"], never=[project / "data"]))
    assert git(copy, "status", "--short") == " M t.py\n"
    assert git(copy, "show", "HEAD~:t.py") == "1"
    commit(copy, {"new.py": ""})
    git(copy, "gc")
    assert (status(copy), git(copy, "rev-parse", "HEAD~").strip()) == ("", head)
    assert git(copy, "ls-tree", "-r", "--name-only", "HEAD").split() == "a.ipynb data/x docs/a new.py t.py".split()


def test_a_checkout_never_fetches_what_was_left_out(freeze, project):
    repository(project, {"t.py": "", "docs/a": CANARY})
    git(project, "remote", "add", "origin", project)
    copy = without_canary(freeze, freeze(project, exclude=["docs"]))
    assert CANARY not in git(copy, "show", "HEAD:docs/a", check=False)


@pytest.mark.parametrize("name", [".env", "conf/token.json", "local.yaml", "outputs/1/log.txt", "data/rows.csv"])
@pytest.mark.parametrize("is_committed", [True, False])
def test_a_file_that_git_no_longer_tracks_is_not_in_the_history(freeze, project, name, is_committed):
    repository(project, {"t.py": "", name: f"password: 1{CANARY}"})
    commit(project, {name: f"password: 2{CANARY}"})
    git(project, "rm", "--cached", name)
    write(project, {".gitignore": f"{name}\ndata/\n"})
    if is_committed:
        commit(project)
    without_canary(freeze, freeze(project))


def test_a_deleted_credential_file_is_not_in_the_history_but_other_deleted_files_are(freeze, project):
    repository(project, {".env": f"A={CANARY}", "a/client_secret.json": CANARY, "old.py": "old"})
    git(project, "rm", "-r", ".")
    commit(project, {"t.py": ""})
    assert git(without_canary(freeze, freeze(project)), "show", "HEAD~:old.py") == "old"


def test_what_was_left_out_is_not_in_the_history_under_an_older_name(freeze, project):
    repository(project, {"raw/a/1.csv": f"1 {CANARY}", "notes": f"2 {CANARY}", "mine": f"3 {CANARY}", "t.py": ""})
    commit(project, {"notes": f"4 {CANARY}", "mine": f"5 {CANARY}", ".gitignore": ".env\ndata/\n"})
    (project / "docs").mkdir()
    git(project, "mv", "notes", "docs/renamed")
    shutil.move(project / "raw", project / "data")
    shutil.move(project / "mine", project / ".env")
    commit(project)
    without_canary(freeze, freeze(project, exclude=["docs"], never=[project / "data"]))


def test_an_excluded_copy_does_not_take_the_diff_of_a_frozen_file_away(freeze, project):
    write(repository(project, {"model.py": "old\n", "backup/model.py": "old\n"}), {"model.py": "new\n"})
    assert "-old\n+new" in git(freeze.checkout(freeze(project, exclude=["backup"]).roots[0]), "diff")


def test_the_rules_reach_into_a_submodule_and_a_subfolder_root(freeze, project, home):
    library = repository(home / "lib", {"pkg/a.py": "", "pkg/docs/x": CANARY, "pkg/.netrc": f"1 {CANARY}"})
    git(repository(project, {}), "submodule", "add", library, "lib")
    without_canary(freeze, freeze(project, exclude=["lib/pkg/docs"]))
    commit(without_canary(freeze, freeze(library / "pkg", exclude=["/docs"])), {"pkg/a.py": "edited"})


@pytest.mark.parametrize("hiding", ["--skip-worktree", "--assume-unchanged"])
def test_local_passwords_in_tracked_files_stay_in_place(freeze, project, hiding):
    repository(project, {".env": "DB=\n", "a.env": "DB=\n", "db.yaml": "password:\n", "lr.yaml": "lr: 1\n"})
    git(project, "update-index", hiding, ".env", "db.yaml", "lr.yaml")
    write(project, {".env": f"DB={CANARY}", "a.env": f"DB=1{CANARY}", "db.yaml": f"password: {CANARY}"})
    frozen = freeze(write(project, {"lr.yaml": "lr: 2\n"}))
    assert (without_canary(freeze, frozen) / "lr.yaml").read_text() == "lr: 2\n"
    assert below(project, frozen.private) == below(project, frozen.in_place) == {".env", "a.env", "db.yaml"}


def test_a_committed_env_file_is_frozen_only_while_it_holds_plain_settings(freeze, project):
    repository(project, {".env": f"DB_PASSWORD={CANARY}\n"})
    frozen = freeze(project)
    without_canary(freeze, frozen)
    assert frozen.private == (project / ".env",)
    commit(project, {".env": "BATCH=64\n"})
    assert (without_canary(freeze, freeze(project)) / ".env").read_text() == "BATCH=64\n"


def test_ignored_credentials_are_told_from_their_look_alikes(freeze, project):
    private = dict.fromkeys(["token.json", "client_secret_1.json", "secrets.py", "apiKeys.yaml"], CANARY) | {
        "lab-4f2a.json": f'{{"private_key": {PRIVATE_KEY!r}, "id": "{CANARY}"}}',
        "db.yaml": f"db:\n  password: {CANARY}\n",
        "hub.json": f'{{"lr":1,"accessToken":"{CANARY}"}}',
        "local_settings.py": f"DB_PASS: str = '{CANARY}'",
        "vendored/local.py": f'API_KEY = "{CANARY}"',
        "conf/local/db.yml": f"url: postgres://me:{CANARY}@db.lab.test/x",
    }
    public = {
        "tokenizer.json": '{"vocab": {"password": 28712, "secret": 21078}, "unk_token": "<unk>"}',
        "special_tokens_map.json": '{"image_token": "<|image_pad|>", "pad_token": "endoftext1"}',
        "id_to_token.json": "{}",
        "token_counts.json": "{}",
        "run.yaml": "hf_token: ${oc.env:HF_TOKEN}\nuse_auth_token: true\napi_key: null\nsort_key: length\nauth: basic",
        "login.py": "password = args.password\ntoken = os.environ['HF_TOKEN']\nif secret == 'abcdefgh1': pass",
        "vendored/__init__.py": "def example():\n    connect(password='hunter22')",
        "vendored/token.py": "NAME = 1",
        "vendored/credentials.py": "",
        "conf/local/lr.yml": "lr: 1",
    }
    repository(project, {".gitignore": "*.json\n*.yaml\n*.py\nvendored/\nlocal/\n", "conf/base.yml": ""})
    frozen = freeze(write(project, private | public), named=[project / "db.yaml"])
    without_canary(freeze, frozen)
    assert freeze.names(frozen) == {".gitignore", "conf/base.yml", *public}
    assert below(project, frozen.private) == below(project, frozen.in_place) == set(private)
    assert reasons(project, frozen) == dict.fromkeys(private, "credentials")


def test_untracked_credentials_stay_in_place_though_nobody_ignored_them(freeze, project):
    private = dict.fromkeys([".env_prod", ".env-local", ".env~", "secrets/db.txt", ".docker/config.json"], CANARY)
    private |= {"db.yaml": f"password: {CANARY}\n", "env.sh": f"export DB_PASSWORD={CANARY}\n"}
    repository(project, {"main.py": ""})
    frozen = freeze(write(project, private | {"new.yaml": "lr: 1"}))
    without_canary(freeze, frozen)
    assert (freeze.names(frozen), below(project, frozen.in_place)) == ({"main.py", "new.yaml"}, set(private))


def test_owner_only_files_stay_in_place_unless_they_are_the_program(freeze, project):
    repository(project, dict.fromkeys(["a.py", "b.py", "c.py", "d", "e", "f", "mine.py"], "") | {"rows.csv": CANARY})
    write(project, {"notes.txt": CANARY, "hr/pay.csv": CANARY, "run.py": ""})
    close(project, "mine.py", "run.py", "rows.csv", "notes.txt", "hr")
    frozen = freeze(project, named=[project / "run.py"])
    without_canary(freeze, frozen)
    assert below(project, frozen.private) == below(project, frozen.in_place) == {"rows.csv", "notes.txt", "hr"}
    assert {"mine.py", "run.py"} <= freeze.names(frozen)
    assert frozen.permissions == 0o400


def test_a_file_that_include_names_in_full_is_frozen(freeze, project):
    close(write(project, {"a.py": "", "b.py": "", "c.py": "", "x.csv": "", "y.csv": ""}), "x.csv", "y.csv")
    assert freeze(project, include=["*.csv", "x.csv"]).private == (project / "y.csv",)


@pytest.mark.parametrize("has_git", [True, False])
def test_a_project_made_under_umask_077_is_frozen_whole(freeze, project, has_git):
    files = {"t.py": "", "conf/a.yaml": "lr: 1", "rows.csv": "1"}
    before = os.umask(0o077)
    try:
        (repository if has_git else write)(project, files)
        write(project, {"new/b.py": "", "db.yaml": f"password: {CANARY}"})
    finally:
        os.umask(before)
    frozen = freeze(project)
    assert freeze.names(frozen) == {*files, "new/b.py"}
    assert (frozen.private, frozen.permissions) == ((project / "db.yaml",), 0o400)


def test_the_permissions_count_the_folders_above_frozen_files_and_nothing_that_stays_out(freeze, project):
    close(write(repository(project, {"pkg/a.py": ""}), {".env": ""}), ".env")
    assert freeze(project).permissions == 0o444
    (project / "pkg").chmod(0o754)
    assert freeze(project).permissions == 0o440


def test_a_linked_env_file_is_used_in_place_and_a_dangling_one_is_only_left_out(freeze, project, home):
    write(home, {"vault/x": CANARY})
    frozen = freeze(write(project, {"t.py": "", ".env": home / "vault/x", ".netrc": Path("gone")}))
    assert (frozen.private, frozen.outside_links) == ((project / ".env",), ())


def test_a_loose_file_is_private_by_its_name_its_text_or_its_mode(tmp_path):
    files = {"a.yaml": "lr: 1", "b.yaml": "", "c.yaml": "", "d.yaml": f"api_key: {CANARY}", "token.json": ""}
    close(write(tmp_path, files), "b.yaml")
    assert [name for name in files if filetypes.is_private(tmp_path / name)] == ["b.yaml", "d.yaml", "token.json"]


def test_finding_what_to_withhold_keeps_little_of_each_unchanged_file(project):
    def versions():
        return (Version(f"src/{number}.py", "100644", f"{number:040x}") for number in range(count))

    count, secret = 4000, Version(".env", "100644", "f" * 40)
    outcome = WalkResult(str(project), {f"{project}/{version.path}" for version in versions()}, (), (), Patterns([]))
    git_there = git_at(repository(project, {}))
    tracemalloc.start()
    try:
        withheld = withheld_blobs(git_there, outcome, versions(), [secret], versions())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert withheld == {secret.object_id}
    assert peak < 300 * count
