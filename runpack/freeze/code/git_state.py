"""Recording what `git status` and `git log` need, so that a checkout can say the same."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runpack.base.files import is_within
from runpack.base.git import Git
from runpack.base.report import Reporter, counted
from runpack.bundle import git_index
from runpack.bundle.code import GitState
from runpack.bundle.git_index import IndexEntry, parse_index
from runpack.bundle.store import Store
from runpack.credentials.names import strip_credentials
from runpack.credentials.scanner import Finding, Scanner
from runpack.freeze.code.git_objects import Leak, ObjectPacker, tags_of, unpushed_commits
from runpack.freeze.code.git_withheld import (
    EMPTY_BLOBS,
    CommitFiles,
    Version,
    WalkResult,
    other_versions,
    withheld_blobs,
)

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_OFF = ("false", "no", "off", "0", "")


@dataclass
class Checkout:
    """A repository that a walk went through, and what it froze there. Paths are from the top."""

    git: Git
    subfolder: str | None
    index: str = field(init=False)
    omitted: set[str] = field(init=False)  # tracked, and not frozen
    hidden: set[str] = field(init=False)  # by skip-worktree or assume-unchanged
    ignored: list[str] = field(default_factory=list)  # frozen all the same
    has_untracked: bool = False

    def __post_init__(self) -> None:
        self.index = self.git.run("ls-files", "-v", "--stage", "-z", "--", self.pathspec).text
        flags = {entry.path: entry.flag for entry in parse_index(self.index)}
        self.omitted = set(flags)
        self.hidden = {path for path, flag in flags.items() if flag in "Ssh"}

    @property
    def pathspec(self) -> str:
        return f":(literal){self.subfolder}" if self.subfolder else "."


@dataclass
class _Changes:
    paths: set[str] = field(default_factory=set)
    edited: set[str] = field(default_factory=set)  # since they were staged
    deleted: set[str] = field(default_factory=set)
    intended: set[str] = field(default_factory=set)  # by `git add -N`
    staged: set[str] = field(default_factory=set)


def record_git_state(
    checkout: Checkout, outcome: WalkResult, store: Store, scanner: Scanner, reporter: Reporter
) -> GitState:
    """Freeze a checkout's git state. Call it after the files were searched, so that a credential is listed once."""
    git = checkout.git
    commit = git.ask("rev-parse", "--quiet", "--verify", "HEAD")
    reference = git.ask("symbolic-ref", "--quiet", "HEAD")
    branch = reference.removeprefix("refs/heads/") if reference else None
    changes = _changes(checkout, store)
    head = CommitFiles(git, commit)
    parents = unpushed_commits(git, commit) if commit else {}
    commits = [commit, *parents, *(parent for some in parents.values() for parent in some)] if commit else []
    withheld = _withheld(checkout, outcome, changes, head, list(dict.fromkeys(commits)))
    _unstage_withheld(checkout, changes, head, withheld)
    packer = ObjectPacker(git, checkout.subfolder, withheld, store, scanner)

    packs = []
    history = packer.history(commit, parents) if commit else None
    if history:
        packs.append(history.pack)
        scanner.record(_findings(history.pack.leaks, git, scanner, "committed"))
        if history.is_cut:
            kept = counted(len(history.unpushed), "commit")
            reporter.note(f"{git.top}: the bundle keeps only the newest {kept} of those that no remote has")
    if staged := _staged_objects(checkout, changes.staged):
        packs.append(packer.pack(staged))
        scanner.record(_findings(packs[-1].leaks, git, scanner, "staged"))
    packed = {*history.unpushed, *history.shallow} if history else set()
    tags = tags_of(git, packed)
    if annotations := dict.fromkeys(set(tags.values()) - packed, ""):
        packs.append(packer.pack(annotations))
        scanner.record(_findings(packs[-1].leaks, git, scanner, "tagged"))

    in_lfs = git.run("ls-files", "-z", "--", ":(attr:filter=lfs)").text.split("\0")[:-1]
    _warn_of_pointers(checkout, in_lfs, reporter)
    settings = _settings(git)
    return GitState(
        commit=commit,
        branch=branch,
        remote=_remote(settings, branch),
        dirty=bool(changes.paths) or checkout.has_untracked,
        unpushed=history.unpushed if history else (),
        subfolder=checkout.subfolder,
        packs=tuple(pack.blob for pack in packs),
        shallow=history.shallow if history else (),
        tags=tags,
        index=store.add_chunks(entry.record for entry in _index(checkout, changes, head, withheld)),
        ignored=tuple(checkout.ignored),
        object_format=git.object_format,
        file_mode=settings.get("core.filemode", "true").lower() not in _OFF,
        autocrlf=settings.get("core.autocrlf", "false").lower() not in _OFF,
        lfs=bool(in_lfs),
    )


def _changes(checkout: Checkout, store: Store) -> _Changes:
    with store.scratch() as scratch:
        # To compare a file, git-lfs copies it into its storage and installs its hooks.
        aside = [f"lfs.storage={scratch.absolute()}", f"core.hooksPath={scratch.absolute()}"]
        status = checkout.git.run(
            *("-c", aside[0], "-c", aside[1], "status", "--porcelain=v2", "-z", "--no-renames"),
            *("--untracked-files=no", "--ignore-submodules=dirty", "--", checkout.pathspec),
        )
    changes = _Changes()
    for record in status.text.split("\0"):
        if not record.startswith(("1 ", "u ")):  # changed, or unmerged
            continue
        _, letters, *_, path = record.split(" ", 8 if record[0] == "1" else 10)
        changes.paths.add(path)
        if not letters.endswith("."):
            changes.edited.add(path)
        if letters.endswith("D"):
            changes.deleted.add(path)
        if not letters.startswith("."):
            changes.staged.add(path)
    changes.intended = _intended(checkout, changes.paths)
    changes.staged -= changes.intended
    return changes


def _intended(checkout: Checkout, changed: Collection[str]) -> set[str]:
    """The paths given to `git add -N`. `git ls-files` shows each as an empty file, and only a diff knows."""
    git = checkout.git
    entries = parse_index(checkout.index if changed else "")
    suspects = {entry.path for entry in entries if entry.object_id in EMPTY_BLOBS and entry.path in changed}
    if not suspects:
        return set()
    empty_tree = git.run("hash-object", "-t", "tree", "--stdin").text.strip()
    staged = git.run("diff-index", "--cached", "--ita-invisible-in-index", "--name-only", "-z", empty_tree, "--")
    return suspects.difference(staged.text.split("\0"))


def _withheld(
    checkout: Checkout, outcome: WalkResult, changes: _Changes, head: CommitFiles, commits: Sequence[str]
) -> set[str]:
    def staged() -> Iterator[Version]:
        return (Version(entry.path, entry.mode, entry.object_id) for entry in parse_index(checkout.index))

    intact = (
        version for version in staged() if not (version.path in changes.edited or version.path in checkout.hidden)
    )
    current = itertools.chain(head, staged())
    return withheld_blobs(checkout.git, outcome, current, other_versions(checkout.git, commits), intact)


def _unstage_withheld(checkout: Checkout, changes: _Changes, head: CommitFiles, withheld: set[str]) -> None:
    """Put HEAD's entry where a staged change involves a withheld blob: git could neither show nor commit it."""
    if not (withheld and changes.staged):
        return
    versions: Iterable[Version | IndexEntry] = itertools.chain(head, parse_index(checkout.index))
    if paths := changes.staged & {version.path for version in versions if version.object_id in withheld}:
        entries = [entry for entry in parse_index(checkout.index) if entry.path not in paths]
        entries += [_skipped(version) for version in head if version.path in paths]
        checkout.index = os.fsdecode(b"".join(entry.record for entry in entries))
        changes.staged -= paths


def _skipped(version: Version) -> IndexEntry:
    return IndexEntry(git_index.SKIP_WORKTREE, version.mode, version.object_id, "0", version.path)


def _staged_objects(checkout: Checkout, paths: Collection[str]) -> dict[str, str]:
    entries = parse_index(checkout.index if paths else "")
    return {e.object_id: e.path for e in entries if e.path in paths and e.mode != git_index.SUBMODULE_MODE}


def _index(checkout: Checkout, changes: _Changes, head: CommitFiles, withheld: set[str]) -> Iterator[IndexEntry]:
    """The index to restore. What the bundle leaves out is skipped there, or it would look deleted."""
    for entry in parse_index(checkout.index):
        if entry.stage != "0":
            flag = git_index.ORDINARY
        elif entry.path in changes.intended:
            flag = git_index.INTENT_TO_ADD
        elif (
            entry.flag in "Ss"
            or entry.object_id in withheld
            or (entry.path in checkout.omitted and entry.path not in changes.deleted)
        ):
            flag = git_index.SKIP_WORKTREE
        else:
            flag = entry.flag
        yield entry._replace(flag=flag)
    if checkout.subfolder:
        yield from (_skipped(version) for version in head if not is_within(version.path, checkout.subfolder))


def _findings(leaks: Iterable[Leak], git: Git, scanner: Scanner, how: str) -> Iterator[Finding]:
    known = set(scanner.findings)
    for leak in leaks:
        if not leak.path:
            yield Finding(f"{git.top} (commit {leak.object_id[:12]})", leak.line, leak.kind)
        elif Finding(f"{git.top}/{leak.path}", leak.line, leak.kind) not in known:
            yield Finding(f"{git.top}/{leak.path}", leak.line, f"{leak.kind}, as {how} in git")


def _settings(git: Git) -> dict[str, str]:
    """The last value of each of git's settings. One with no value is true."""
    records = (record.partition("\n") for record in git.run("config", "--list", "-z").text.split("\0")[:-1])
    return {key: value if has_value else "true" for key, has_value, value in records}


def _remote(settings: Mapping[str, str], branch: str | None) -> str | None:
    urls = {
        found[1]: url for key, url in settings.items() if url and (found := re.fullmatch(r"remote\.(.+)\.url", key))
    }
    upstream = settings.get(f"branch.{branch}.remote", "") if branch else ""
    return next((strip_credentials(urls[name]) for name in (upstream, "origin", *sorted(urls)) if name in urls), None)


def _warn_of_pointers(checkout: Checkout, in_lfs: Iterable[str], reporter: Reporter) -> None:
    top = checkout.git.top
    frozen = (
        top / path
        for path in in_lfs
        if path not in checkout.omitted and (not checkout.subfolder or is_within(path, checkout.subfolder))
    )
    if pointers := list(filter(_is_pointer, frozen)):
        reporter.warn(
            f"{top} has only a Git LFS pointer for {counted(len(pointers), 'file')}, such as {pointers[0]}. "
            "To freeze the content, run `git lfs pull` and build again."
        )


def _is_pointer(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size < 1024 and path.read_bytes().startswith(_LFS_POINTER)
