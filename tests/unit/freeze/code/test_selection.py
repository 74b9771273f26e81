"""Which paths of a work tree are frozen, used in place, or left out."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

from runpack.base.errors import RunpackError
from runpack.freeze.code.roots import find_root
from runpack.freeze.code.worktree import CROWD, MOST_MOUNTS
from runpack.paths.filetypes import LARGE_FILE_BYTES
from tests.support.trees import PRIVATE_KEY, TOKEN, commit, git, repository, sparse_file, write


def below(folder, paths):
    return {str(path.relative_to(folder)) for path in paths}


def reasons(folder, frozen):
    return {str(path.relative_to(folder)): reason for path, reason in frozen.left_out}


def crowd(pattern, size=2 * CROWD):
    return {pattern.format(number): "" for number in range(size)}


def test_ignored_data_is_used_in_place_and_ignored_code_is_frozen(freeze, project):
    rules = "data/\n*.so\n*.egg-info\n*.bin\nlocal.yaml\n_version.py\ngenerated/\n"
    repository(project, {".gitignore": rules, "pkg/__init__.py": "", "train.py": ""})
    code = ["pkg/_C.abi3.so", "pkg/_version.py", "local.yaml"]
    in_folders = ["pkg.egg-info/PKG-INFO", "pkg/generated/__init__.py", "pkg/generated/table.dat"]
    write(project, dict.fromkeys([*code, *in_folders, "data/a/1.json", "vocab.bin", "shards/x/0.bin"], ""))
    frozen = freeze(project)
    assert freeze.names(frozen) == {".gitignore", "pkg/__init__.py", "train.py", *code, *in_folders}
    assert below(project, frozen.in_place) == {"data", "vocab.bin", "shards"}
    assert below(project, frozen.frozen_extras) == {*code, "pkg.egg-info", "pkg/generated"}
    assert not frozen.roots[0].git.dirty


def test_an_ignored_folder_with_code_is_never_mounted_live(freeze, project):
    repository(project, {".gitignore": "vendor/\nmodels/\n"})
    repository(project / "vendor/apex", {"setup.py": "", "apex/__init__.py": "", "csrc/a.cu": ""})
    write(project, {"models/falcon/modeling.py": "", "models/falcon/w.safetensors": "", "models/t5/w.bin": ""})
    frozen = freeze(project)
    assert freeze.names(frozen) >= {"vendor/apex/csrc/a.cu", "models/falcon/modeling.py"}
    assert below(project, frozen.in_place) == {"models/falcon/w.safetensors", "models/t5"}


def test_a_data_folder_kept_by_a_placeholder_is_one_mount(freeze, project):
    repository(project, {".gitignore": "data/*\n!.gitkeep\n", "data/.gitkeep": ""})
    write(project, crowd("data/{}.json"))
    frozen = freeze(project)
    assert freeze.names(frozen) == {".gitignore", "data/.gitkeep"}
    assert frozen.in_place == (project / "data",)


def test_a_run_sees_all_of_a_crowd_of_ignored_files_and_the_frozen_files_among_them(freeze, project):
    repository(project, {".gitignore": "*.jpg\n", "images/labels.csv": "", "mixed/load.py": "", "more/load.py": ""})
    write(project, crowd("images/{}.jpg") | crowd("mixed/{}.jpg") | crowd("more/{}.jpg", MOST_MOUNTS + 1))
    frozen = freeze(project)
    assert below(project, frozen.in_place) == {"images", *crowd("mixed/{}.jpg"), "more"}
    assert below(project, frozen.pinned) == {"images/labels.csv", "more/load.py"}
    assert freeze.said == []


def test_a_crowd_that_cannot_be_mounted_stops_the_build_with_the_way_out(freeze, project):
    write(repository(project, {".gitignore": "*.jpg\n"}), crowd("{}.jpg", MOST_MOUNTS + 1))
    with pytest.raises(RunpackError, match="too many to mount") as error:
        freeze(project)
    assert "exclude" in error.value.hint
    assert freeze(project, exclude=["*.jpg"]).in_place == ()


def test_ignored_code_is_frozen_however_much_lies_around_it(freeze, project):
    repository(project, {".gitignore": "vendor/\n"})
    write(project, crowd("vendor/d{}/x.bin", 250) | {"vendor/zz/deep/model.py": ""})
    assert "vendor/zz/deep/model.py" in freeze.names(freeze(project))


@pytest.mark.parametrize("rules", ["", "outputs/\nwandb/\n*.out\n"])
def test_output_folders_are_left_out_whether_ignored_or_not(freeze, project, rules):
    repository(project, {".gitignore": rules, "logs/.gitkeep": "", "runs/first.sh": ""})
    write(project, {"outputs/1/config.yaml": "", "a/wandb/x": "", "logs/1.txt": "", "slurm-12.out": ""})
    write(project, {"runs/second.sh": "", "checkpoints/__init__.py": "", "__pycache__/a.pyc": ""})
    frozen = freeze(project)
    code = {".gitignore", "logs/.gitkeep", "runs/first.sh", "runs/second.sh", "checkpoints/__init__.py"}
    assert freeze.names(frozen) == code
    assert set(reasons(project, frozen)) == {"outputs", "a/wandb", "logs", "slurm-12.out"}
    assert frozen.in_place == ()


def test_untracked_credentials_are_left_out_and_named(freeze, project):
    repository(project, {".gitignore": ".env\nsecrets.yaml\n", ".env.example": "", "ca.pem": "CERTIFICATE"})
    secret = {".env": TOKEN, ".netrc": TOKEN, "secrets.yaml": TOKEN, "deploy.pem": PRIVATE_KEY}
    write(project, secret | {".ssh/config": ""})
    frozen = freeze(project, include=["*"], named=[project / "secrets.yaml"])
    assert freeze.names(frozen) == {".gitignore", ".env.example", "ca.pem"}
    assert reasons(project, frozen) == dict.fromkeys([*secret, ".ssh"], "credentials")
    assert below(project, frozen.in_place) == below(project, frozen.private) == {*secret, ".ssh"}
    assert freeze.scanner.findings == ()


def test_environments_bundles_and_run_folders_are_never_packed(freeze, project):
    repository(project, {"train.py": ""})
    before = freeze(project).roots
    write(project, {"py/pyvenv.cfg": "", "conda/conda-meta/history": "", "r/run.json": "", "r/job.sh": ""})
    write(project, {".bundle.tar.0a1b.partial": "", "active/pyvenv.cfg": ""})
    with tarfile.open(project / "paper-v2", "w") as tar:
        tar.add(project / "train.py", "manifest.json")
    os.mkfifo(project / "pipe")
    frozen = freeze(project, never=[project / "active"])
    assert frozen.roots == before
    assert set(reasons(project, frozen)) == {"py", "conda", "r", "paper-v2", "pipe"}


def test_a_declared_path_is_neither_packed_nor_reported(freeze, project):
    repository(project, {".gitignore": "data/\n", "inputs/tracked.csv": "", "train.py": ""})
    write(project, {"data/qa/1": "", "data/other/1": ""})
    frozen = freeze(project, never=[project / "inputs", project / "data/qa"])
    assert freeze.names(frozen) == {".gitignore", "train.py"}
    assert (frozen.in_place, frozen.left_out) == ((project / "data/other",), ())


def test_a_large_untracked_file_is_named_and_used_in_place(freeze, project):
    repository(project, {"train.py": ""})
    sparse_file(project / "corpus.txt", LARGE_FILE_BYTES + 1)
    frozen = freeze(project)
    assert freeze.names(frozen) == {"train.py"}
    assert frozen.in_place == (project / "corpus.txt",)
    assert reasons(project, frozen) == {"corpus.txt": "untracked and large (50 MB)"}
    assert freeze(project, include=["corpus.txt"]).roots[0].file_count == 2


def test_include_reaches_into_ignored_folders_and_exclude_beats_it(freeze, project):
    repository(project, {".gitignore": "data/\n", "docs/big.md": "", "a.ipynb": "", "keep.ipynb": ""})
    write(project, dict.fromkeys(["data/vocab/en.txt", "data/vocab/de.txt", "data/raw/1", "build/k.ptx"], ""))
    frozen = freeze(project, include=["./data/vocab", "*.ptx"], exclude=["docs/", "*.ipynb", "!keep.ipynb", "de.txt"])
    assert freeze.names(frozen) == {".gitignore", "keep.ipynb", "data/vocab/en.txt", "build/k.ptx"}
    assert (frozen.in_place, frozen.left_out) == ((project / "data/raw",), ())


def test_an_ignored_script_or_config_that_the_command_names_is_frozen(freeze, project):
    repository(project, {".gitignore": "mine/\noutputs/\n"})
    named = {"mine/go": "#!/bin/sh\n", "outputs/1/config.yaml": "", "outputs/1/model.pt": ""}
    write(project, named | {"mine/notes.txt": "", "outputs/2/model.pt": ""})
    frozen = freeze(project, named=[project / name for name in named])
    assert freeze.names(frozen) == {".gitignore", "mine/go", "outputs/1/config.yaml"}
    assert below(project, frozen.in_place) == {"mine/notes.txt", "outputs/1/model.pt"}
    assert set(reasons(project, frozen)) == {"outputs"}


def test_links_that_leave_the_code_are_reported(freeze, project, home):
    write(home, {"elsewhere/x": "", "back": project / "train.py", "lib/y.py": ""})
    repository(project, {".gitignore": "data\n", "train.py": "", "inside": Path("train.py")})
    links = {"data": home / "elsewhere", "round": home / "back", "up": Path("../elsewhere")}
    write(project, links | {"lib": Path("../lib")})
    frozen = freeze(project, project / "lib")
    assert below(project, frozen.outside_links) == set(links)
    assert frozen.roots[1].mount_points == (str(home / "lib"),)


def test_nested_and_repeated_roots_merge(freeze, project, home):
    repository(project, {"src/pkg/__init__.py": ""})
    write(home, {"link": project, "other/project/x.py": ""})
    frozen = freeze(project / "src", home / "other/project", home / "link", project)
    assert [(root.name, root.mount_points) for root in frozen.roots] == [
        ("project", (str(project), str(home / "link"))),
        ("project-2", (str(home / "other/project"),)),
    ]


@pytest.mark.parametrize("inner", ["ignored/deep/lib", "build/lib", "venv/src/lib", "excluded/lib"])
def test_a_nested_root_that_the_outer_one_skips_is_still_frozen(freeze, project, inner):
    repository(project, {".gitignore": "ignored/\nbuild/\nvenv/\n"})
    write(project / inner, {"kernel.cu": "", "mod.py": ""})
    frozen = freeze(project, project / inner, never=[project / "venv"], exclude=["excluded"])
    assert frozen.roots[1].mount_points == (str(project / inner),)
    assert set(freeze.unpack(frozen.roots[1])) == {"kernel.cu", "mod.py"}
    assert frozen.in_place == ()


def test_home_and_its_parents_are_refused(freeze, home):
    for folder in (home, home.parent, Path("/")):
        with pytest.raises(RunpackError, match="whole home folder"):
            freeze(folder)
    with pytest.raises(RunpackError, match="not a folder"):
        freeze(home / "typo")


def test_an_environment_is_not_taken_for_code(freeze, project):
    with pytest.raises(RunpackError, match="itself a Python environment"):
        freeze(write(project, {"pyvenv.cfg": "", "train.py": ""}))


def test_the_root_is_the_outermost_superproject(project, home):
    middle = repository(home / "middle", {})
    git(middle, "submodule", "add", repository(home / "inner", {"src/a.py": ""}), "inner")
    commit(middle)
    git(repository(project, {}), "submodule", "add", middle, "middle")
    git(project, "submodule", "update", "--init", "--recursive")
    assert find_root(project / "middle/inner/src") == project
    assert find_root(repository(project / "unrelated", {})) == project / "unrelated"


def test_a_dotfiles_repository_does_not_count(freeze, project, home):
    repository(home, {".gitignore": "project/\n"})
    write(project, {"train.py": "", "notes.txt": ""})
    assert find_root(project) == project
    frozen = freeze(project)
    assert (freeze.names(frozen), frozen.roots[0].git) == ({"train.py", "notes.txt"}, None)


def test_gitignore_counts_without_a_repository(freeze, project):
    write(project, {".gitignore": "data/\n", "data/1": "", "train.py": ""})
    frozen = freeze(project)
    assert (freeze.names(frozen), frozen.in_place) == ({".gitignore", "train.py"}, (project / "data",))
    assert not (project / ".git").exists()


def test_without_git_only_a_folder_with_nothing_to_ignore_is_frozen(freeze, project, home, monkeypatch):
    repository(project, {"train.py": ""})
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        with pytest.raises(RunpackError, match="git is not installed"):
            freeze(find_root(project))
        frozen = freeze(write(home / "plain", {"train.py": ""}))
    assert freeze.names(frozen) == {"train.py"}


def test_a_work_tree_copied_without_its_repository_is_frozen_with_a_warning(freeze, project, home):
    git(repository(home / "laptop", {"train.py": ""}), "worktree", "add", project)
    shutil.rmtree(home / "laptop")
    assert freeze.names(freeze(project)) == {"train.py"}
    assert "no commit is recorded" in freeze.said[0]


def test_a_repository_of_another_user_gets_an_error_with_the_fix(freeze, project):
    repository(project, {"train.py": ""})
    if os.getuid():
        pytest.skip("only root can give a folder to another user")
    os.chown(project, 12345, 12345)
    with pytest.raises(RunpackError, match="belongs to another user") as error:
        freeze(project)
    assert f"safe.directory {project}" in error.value.hint
