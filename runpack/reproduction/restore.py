"""Turning a frozen code root back into a git work tree. Nothing in the bundle is trusted."""

from __future__ import annotations

import os
from pathlib import Path
from tarfile import DIRTYPE, SYMTYPE

from runpack.base.disk import filling
from runpack.base.errors import DamagedError, RunpackError
from runpack.base.git import git_is_installed
from runpack.bundle import git_dir
from runpack.bundle.code import CodeRoot
from runpack.bundle.code_tar import read_exactly, read_members
from runpack.bundle.store import Store


def restore_code(root: CodeRoot, target: Path, store: Store) -> None:
    """Fill the new or empty folder `target`. A root that was a subfolder of its repository is so again."""
    with filling(target) as real:
        _check(root, store)
        try:
            _restore(root, real, store)
        except OSError as error:
            raise RunpackError(f"cannot restore the code in {real}: {error}") from None


def _check(root: CodeRoot, store: Store) -> None:
    if (root.git or root.nested) and not git_is_installed():
        raise RunpackError("git is not installed", "Install it, or load its module, to restore a work tree.")
    for blob in root.blobs:
        if not store.has(blob):
            raise DamagedError(f"{blob.member} is missing from {store.root}", "Use the bundle's file.")


def _restore(root: CodeRoot, target: Path, store: Store) -> None:
    folder = target / root.git.subfolder if root.git and root.git.subfolder else target
    folder.mkdir(parents=True, exist_ok=True)
    folders = _unpack(store.path(root.tar), folder)
    repositories = [(target, root.git)] if root.git else []
    for nested in root.nested:
        if nested.path not in folders:
            raise DamagedError(f"the repository {nested.path!r} is not a folder of the frozen code")
        repositories.append((folder / nested.path, nested.git))
    for top, state in repositories:
        git_dir.make(top, state, store, with_lfs=True)


def _unpack(path: Path, folder: Path) -> set[str]:
    """Unpack a code tar, and return the paths of its folders."""
    folders = set()
    with path.open("rb") as tar:
        for member in read_members(tar):
            destination = folder / member.path
            # Each of these calls fails on a name that exists, so none follows a link.
            if member.type == DIRTYPE:
                destination.mkdir()
                folders.add(member.path)
            elif member.type == SYMTYPE:
                destination.symlink_to(member.target)
            else:
                with open(os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_EXCL, member.mode), "wb") as file:
                    file.writelines(read_exactly(tar, member.size))
    return folders
