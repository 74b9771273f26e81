"""A code root from a stranger writes only in the target, and runs nothing."""

import io
import random
import tarfile
from tarfile import CHRTYPE, DIRTYPE, LNKTYPE, REGTYPE, SYMTYPE

import pytest
from pydantic import ValidationError

from runpack.base.errors import DamagedError, RunpackError
from runpack.base.gnu_tar import END
from runpack.bundle.code import CodeRoot, NestedRepository
from runpack.bundle.code_tar import CodeEntry, check_code_tar
from runpack.reproduction.restore import restore_code
from tests.support.trees import git, repository, snapshot, write


@pytest.fixture
def root(freeze, project):
    return freeze(repository(project, {"a.py": "a", "lib/b.py": "b" * 600, "up": project.parent})).roots[0]


def with_git(root, **fields):
    return root.model_copy(update={"git": root.git.model_copy(update=fields)})


def assert_refused(freeze, root, tmp_path, match):
    before = snapshot(tmp_path, with_git=True)
    with pytest.raises(DamagedError, match=match):
        restore_code(root, tmp_path / "target", freeze.store)
    assert snapshot(tmp_path, with_git=True) == before
    assert not (tmp_path / "target").exists()


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ([CodeEntry("../escaped", REGTYPE)], "outside the work tree"),
        ([CodeEntry("/", DIRTYPE)], "outside the work tree"),
        ([CodeEntry(".git", REGTYPE)], "outside the work tree"),
        ([CodeEntry("a", DIRTYPE), CodeEntry("a/.GIT", DIRTYPE)], "outside the work tree"),
        ([CodeEntry("a", SYMTYPE, target=".."), CodeEntry("a/escaped", REGTYPE)], "not in a folder"),
        ([CodeEntry("a", SYMTYPE, target="../escaped"), CodeEntry("a", REGTYPE)], "twice"),
        ([CodeEntry("a", LNKTYPE, target="../home/.gitconfig")], "not one that runpack writes"),
        ([CodeEntry("a", CHRTYPE)], "not one that runpack writes"),
        ([CodeEntry("a", DIRTYPE, size=512), CodeEntry("hidden", REGTYPE)], "not one that runpack writes"),
        ([CodeEntry("a", REGTYPE, size=1 << 40)], "ends within"),
    ],
)
def test_an_unsafe_tar_is_refused(freeze, root, tmp_path, members, reason):
    tar = freeze.store.add(b"".join(member.header for member in members) + END)
    with pytest.raises(DamagedError, match=reason):
        check_code_tar(freeze.store.path(tar))
    assert_refused(freeze, root.model_copy(update={"tar": tar}), tmp_path, reason)


def test_headers_that_tar_programs_read_differently_are_refused(tmp_path):
    extended = io.BytesIO()
    with tarfile.open(fileobj=extended, mode="w", format=tarfile.PAX_FORMAT) as tar:
        member = tarfile.TarInfo("harmless")
        member.pax_headers = {"path": "../escaped"}
        tar.addfile(member)
    for content in (extended.getvalue(), END + CodeEntry("after the end", REGTYPE).header + END, b""):
        with pytest.raises(DamagedError):
            check_code_tar(write(tmp_path, {"code.tar": content}) / "code.tar")


def test_a_member_over_8_gib_has_a_header_that_other_readers_understand():
    header = CodeEntry("weights", REGTYPE, size=9 << 30).header
    assert tarfile.TarInfo.frombuf(header, "utf-8", "strict").size == 9 << 30


@pytest.mark.parametrize("part", ["tar", "index", "pack"])
def test_garbled_blobs_give_a_work_tree_or_a_clear_error(freeze, root, tmp_path, part):
    rng, refusals = random.Random(part), 0
    original = {"tar": root.tar, "index": root.git.index, "pack": root.git.packs[0]}[part]
    for attempt in range(15):
        content = bytearray(freeze.store.path(original).read_bytes())
        content[rng.randrange(len(content))] = rng.randrange(256)
        blob = freeze.store.add(bytes(content[: rng.choice([None, None, rng.randrange(len(content))])]))
        garbled = {
            "tar": root.model_copy(update={"tar": blob}),
            "index": with_git(root, index=blob),
            "pack": with_git(root, packs=(blob,)),
        }[part]
        try:
            restore_code(garbled, tmp_path / str(attempt), freeze.store)
        except RunpackError:
            refusals += 1
            assert not (tmp_path / str(attempt)).exists()
    assert refusals


@pytest.mark.parametrize(
    "field",
    [
        {"subfolder": ".."},
        {"subfolder": ".git/hooks"},
        {"commit": "--help"},
        {"ignored": ("\ud800",)},
        {"subfolder": "a/" * 999 + "a"},
    ],
)
def test_a_manifest_with_a_bad_field_does_not_load(root, field):
    with pytest.raises(ValidationError):
        CodeRoot.model_validate(with_git(root, **field).model_dump())


def test_no_field_leads_out_of_the_target(freeze, root, tmp_path):
    through_link = root.model_copy(update={"nested": (NestedRepository(path="up", git=root.git),)})
    assert_refused(freeze, through_link, tmp_path, "not a folder of the frozen code")
    for branch in ("../../../escaped", "a\0b", "\ud800"):
        assert_refused(freeze, with_git(root, branch=branch), tmp_path, "not the name of a git branch")
    index = freeze.store.add(f"N 100644 {'0' * 40} 0\t../../../escaped\0".encode())
    assert_refused(freeze, with_git(root, index=index), tmp_path, "outside the work tree")
    assert_refused(freeze, with_git(root, commit="1" * 40), tmp_path, "cannot be restored")


@pytest.mark.parametrize("remote", ["ext::true", "--upload-pack=true", "ssh://-oX=y/z", "a:b\n[core]\nx=y"])
def test_a_remote_that_is_more_than_an_address_is_dropped(freeze, root, remote):
    assert git(freeze.checkout(with_git(root, remote=remote)), "remote") == ""


def test_a_checkout_runs_no_filter_or_hook(freeze, project, home):
    write(repository(project, {".gitattributes": "* filter=mark\n"}), {"new": "x"})
    git(project, "add", "-N", "new")
    (root,) = freeze(project).roots
    hook = write(home, {"hooks/reference-transaction": f"#!/bin/sh\ntouch {home}/ran\n"})
    (hook / "hooks/reference-transaction").chmod(0o755)
    git(home, "config", "--global", "core.hooksPath", home / "hooks")
    git(home, "config", "--global", "filter.mark.clean", f"touch {home}/ran; cat")
    assert (freeze.checkout(root) / "new").read_text() == "x"
    assert not (home / "ran").exists()


def test_a_folder_with_files_is_not_overwritten(freeze, root, tmp_path):
    target = write(tmp_path / "target", {"a.py": "mine"})
    with pytest.raises(RunpackError, match="already exists"):
        restore_code(root, target, freeze.store)
    assert snapshot(target) == {"a.py": (False, b"mine")}
