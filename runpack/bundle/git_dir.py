"""Makes a `.git` from a recorded state. A bundle supplies objects and plain values, never a hook or a setting."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from runpack.base.errors import DamagedError, ToolError
from runpack.base.git import Git, git_at
from runpack.base.regex import Regex
from runpack.bundle import git_index
from runpack.bundle.code import GitState, is_system_text, is_tree_path
from runpack.bundle.git_index import IndexEntry, parse_index
from runpack.bundle.store import Store

# Not `ext::command` and its kin, which name a program to run.
_PLAIN_REMOTE = Regex(r"(?:(?:https?|ssh|git|file)://|/|\w[\w.@-]*:(?!:|//))(?!-)[^\x00-\x1f]*")
# Git accepts missing blobs only if some remote promises them. This one leads nowhere, so nothing is fetched.
_PROMISOR = {
    "remote.left-out-of-bundle.url": f"{os.devnull}/this-file-was-left-out-of-the-bundle",
    "remote.left-out-of-bundle.promisor": "true",
    "remote.left-out-of-bundle.skipDefaultUpdate": "true",
}
_LFS_FILTER = {
    "filter.lfs.clean": "git-lfs clean -- %f",
    "filter.lfs.smudge": "git-lfs smudge -- %f",
    "filter.lfs.process": "git-lfs filter-process",
}


def make(top: Path, state: GitState, store: Store, *, with_lfs: bool) -> None:
    """Create `top/.git`. The work tree's files need not be there yet."""
    try:
        _make(top, state.model_copy(update={"lfs": state.lfs and with_lfs}), store)
    except ToolError as error:
        raise DamagedError(f"the git state of {top} cannot be restored: {error.message}") from None


def _make(top: Path, state: GitState, store: Store) -> None:
    git_dir = top / ".git"
    # With no settings at all, a .gitattributes from the bundle finds no filter to run.
    git = git_at(
        top,
        GIT_DIR=str(git_dir),
        GIT_CONFIG_NOSYSTEM="1",
        GIT_CONFIG_GLOBAL=os.devnull,
        GIT_CONFIG_COUNT="0",
        GIT_CONFIG_PARAMETERS="",
        HOME=os.devnull,
        XDG_CONFIG_HOME=os.devnull,
    )
    git.run("init", "--quiet", "--template=", *["--object-format=sha256"] * (state.object_format == "sha256"))
    for pack in state.packs:
        with store.path(pack).open("rb") as file, git.stream("index-pack", "--stdin", stdin=file) as child:
            child.communicate()
    if state.shallow:
        (git_dir / "shallow").write_text("".join(f"{commit}\n" for commit in state.shallow))
    _restore_head(git, state)
    _restore_tags(git, state)
    if state.index:
        _restore_index(git, list(parse_index(os.fsdecode(store.path(state.index).read_bytes()))))
    (git_dir / "info").mkdir()
    (git_dir / "info/exclude").write_bytes(b"".join(map(_exact_pattern, state.ignored)))
    for key, value in _settings(state).items():
        git.run("config", key, value)
    if state.commit:
        _accept_missing_blobs(git, git_dir)


def _accept_missing_blobs(git: Git, git_dir: Path) -> None:
    """Make it a partial clone, if the bundle has some files by name only."""
    if git.run("rev-list", "--objects", "--quiet", "--missing=print", "HEAD", "--").stdout:
        for pack in git_dir.glob("objects/pack/*.pack"):
            pack.with_suffix(".promisor").touch()
        for key, value in _PROMISOR.items():
            git.run("config", key, value)


def _restore_head(git: Git, state: GitState) -> None:
    if state.branch is not None:
        reference = f"refs/heads/{state.branch}"
        if not is_system_text(reference) or git.ask("check-ref-format", reference) is None:
            raise DamagedError(f"{state.branch!r} is not the name of a git branch")
        git.run("symbolic-ref", "HEAD", reference)
    if state.commit:
        detach = ["--no-deref"] if state.branch is None else []
        git.run("update-ref", *detach, "HEAD", f"{state.commit}^{{commit}}")


def _restore_tags(git: Git, state: GitState) -> None:
    if bad := [name for name in state.tags if not is_system_text(name)]:
        raise DamagedError(f"{bad[0]!r} is not the name of a git tag")
    if state.tags:
        commands = (text for name, named in state.tags.items() for text in (f"create refs/tags/{name}", named))
        git.run("update-ref", "-z", "--stdin", stdin=_joined(commands))


def _restore_index(git: Git, entries: Sequence[IndexEntry]) -> None:
    if outside := [entry.path for entry in entries if not is_tree_path(entry.path)]:
        raise DamagedError(f"the recorded git index names {outside[0]!r}, which is outside the work tree")
    staged = (entry.index_info for entry in entries if entry.flag != git_index.INTENT_TO_ADD)
    git.run("update-index", "-z", "--index-info", stdin=b"".join(staged))
    options = {git_index.SKIP_WORKTREE: "--skip-worktree", git_index.ASSUME_UNCHANGED: "--assume-unchanged"}
    for flag, option in options.items():
        if paths := [entry.path for entry in entries if entry.flag == flag]:
            git.run("update-index", option, "-z", "--stdin", stdin=_joined(paths))
    if intended := [entry for entry in entries if entry.flag == git_index.INTENT_TO_ADD]:
        _intend_to_add(git, intended)


def _intend_to_add(git: Git, entries: Sequence[IndexEntry]) -> None:
    """`git add -N` wants files, and the real ones may have changed or gone since. It gets stand-ins."""
    with tempfile.TemporaryDirectory(dir=git.top / ".git") as folder:
        for entry in entries:  # every folder before any link, so that none is reached through one
            Path(folder, entry.path).parent.mkdir(parents=True, exist_ok=True)
        for entry in entries:
            if entry.mode == git_index.SYMLINK_MODE:
                Path(folder, entry.path).symlink_to("nowhere")
            else:
                Path(folder, entry.path).touch(int(entry.mode, 8) & 0o700 | 0o400, exist_ok=False)
        aside = Git(Path(folder), {**git.env, "GIT_WORK_TREE": folder})
        aside.run("add", "--intent-to-add", "--force", "--ignore-removal", ".")


def _settings(state: GitState) -> dict[str, str]:
    settings = {} if state.file_mode else {"core.fileMode": "false"}
    if state.autocrlf:
        settings["core.autocrlf"] = "input"
    if state.remote and is_system_text(state.remote) and _PLAIN_REMOTE.fullmatch(state.remote):
        settings["remote.origin.url"] = state.remote
        settings["remote.origin.fetch"] = "+refs/heads/*:refs/remotes/origin/*"
    if state.lfs and shutil.which("git-lfs"):
        settings |= _LFS_FILTER
    return settings


def _exact_pattern(path: str) -> bytes:
    escaped = re.sub(rb"[][*?\\ ]", rb"\\\g<0>", os.fsencode(path))
    return b"/%s\n" % re.sub(rb"[\r\n]", b"?", escaped)


def _joined(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)
