"""Which git blobs stay out of a bundle: those of every path that it leaves out, under any name and in any commit."""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from runpack.base.files import chunks
from runpack.base.git import Git
from runpack.base.regex import Regex
from runpack.bundle.git_index import SUBMODULE_MODE
from runpack.paths import filetypes
from runpack.recipe.patterns import Patterns

EMPTY_BLOBS = frozenset(hashlib.new(algorithm, b"blob 0\0").hexdigest() for algorithm in ("sha1", "sha256"))
_TREE_RECORD = Regex(r"([0-7]+) \w+ (\w+)\t([^\0]+)\0")


class Version(NamedTuple):
    """A file as one commit, or the index, has it."""

    path: str  # from the top of the repository
    mode: str
    object_id: str


class WalkResult(NamedTuple):
    """What the walk of a root made of its paths, which are absolute."""

    root: str
    frozen: Collection[str]
    kept_out: Collection[str]  # skipped, left out or in place
    private: Collection[str]
    exclude: Patterns

    def is_private(self, path: str) -> bool:
        if path in self.frozen:  # a harmless .env may once have held more
            return filetypes.is_credential_name(posixpath.basename(path))
        return filetypes.is_named_like_credentials(path) or any(step in self.private for step in self._steps(path))

    def keeps_out(self, path: str) -> bool:
        """Whether a file at `path` would stay out, even if there is none today."""
        return path not in self.frozen and any(
            step in self.kept_out
            or filetypes.is_never_code(posixpath.basename(step))
            or self.exclude.match(step[len(self.root) + 1 :], is_folder=step != path)
            for step in self._steps(path)
        )

    def _steps(self, path: str) -> Iterator[str]:
        while path.startswith(f"{self.root}/"):
            yield path
            path = posixpath.dirname(path)


class CommitFiles:
    """The versions in a commit. It keeps git's listing, which takes a third of the memory that they would."""

    def __init__(self, git: Git, commit: str | None) -> None:
        self._listing = git.run("ls-tree", "-r", "-z", commit).text if commit else ""

    def __iter__(self) -> Iterator[Version]:
        return (Version(record[3], record[1], record[2]) for record in _TREE_RECORD.finditer(self._listing))


def other_versions(git: Git, commits: Sequence[str]) -> Iterator[Version]:
    """What the later ones of `commits` have beyond the first."""
    pairs = "".join(f"{commit} {before}\n" for before, commit in itertools.pairwise(commits))
    command = ("diff-tree", "--stdin", "-r", "-z", "--raw", "--no-abbrev", "--no-renames", "--no-commit-id")
    fields = git.run(*command, stdin=pairs.encode()).text.split("\0")[:-1] if pairs else []
    for facts, path in zip(fields[::2], fields[1::2], strict=True):
        _, mode, _, object_id, change = facts.split()
        if change != "D":
            yield Version(path, mode, object_id)


def withheld_blobs(
    git: Git, outcome: WalkResult, current: Iterable[Version], older: Iterable[Version], intact: Iterable[Version]
) -> set[str]:
    """The blobs to keep out of a bundle. `current` is HEAD and the index; `intact` those that the work tree has."""
    top = str(git.top)

    def of_frozen(versions: Iterable[Version]) -> set[str]:
        return {version.object_id for version in versions if f"{top}/{version.path}" in outcome.frozen}

    def in_doubt(versions: Iterable[Version]) -> set[Version]:
        """All but what the tar has, at a frozen path. That is nearly every version, and it is never withheld."""
        return {v for v in versions if not (v.object_id in in_the_tar and f"{top}/{v.path}" in outcome.frozen)}

    in_the_tar = of_frozen(intact)
    in_the_tar |= EMPTY_BLOBS
    current = in_doubt(current)
    blobs_at: dict[str, set[str]] = {}
    for version in (*current, *in_doubt(older)):
        if version.mode != SUBMODULE_MODE:
            blobs_at.setdefault(f"{top}/{version.path}", set()).add(version.object_id)
    gone = {
        path: blobs
        for path, blobs in blobs_at.items()
        if path not in outcome.frozen and path.startswith(f"{outcome.root}/") and not outcome.keeps_out(path)
    }

    def blobs_where(is_out: Callable[[str], bool], copies: Iterable[str], harmless: set[str]) -> set[str]:
        found = {*copies, *(blob for path, blobs in blobs_at.items() if is_out(path) for blob in blobs)} - harmless
        # A file that is gone and shared a version with one of these was renamed, so its other versions go too.
        while more := {b for blobs in gone.values() if not found.isdisjoint(blobs) for b in blobs} - found - harmless:
            found |= more
        return found

    only_in_git = set().union(*blobs_at.values()) - in_the_tar
    copies = _held_by(git, list(_files_in(outcome.private)), only_in_git)
    private = blobs_where(outcome.is_private, copies, in_the_tar)
    copies = _held_by(git, _moved_out(gone, outcome), set().union(*gone.values()))
    # `git diff` needs the last version of each frozen file, even if an excluded folder has a copy of it.
    return private | blobs_where(outcome.keeps_out, copies, in_the_tar | of_frozen(current))


def _held_by(git: Git, files: Collection[str], blobs: set[str]) -> set[str]:
    """Those of `blobs` that are the content of one of `files`."""
    if not (files and blobs):
        return set()
    ids = "".join(f"{blob}\n" for blob in blobs).encode()
    answer = git.run("cat-file", "--batch-check=%(objectsize)", stdin=ids, check=False)  # fails in a partial clone
    sizes, algorithm = set(answer.text.split("\n")), git.object_format
    return blobs & {_blob_id(file, algorithm) for file in files if answer.code or str(os.path.getsize(file)) in sizes}


def _moved_out(gone: Collection[str], outcome: WalkResult) -> list[str]:
    """Files outside the bundle that may be one of `gone`, moved without git. A data set is not walked for them."""
    exists = functools.cache(os.path.lexists)
    names = [path[len(outcome.root) + 1 :].split("/") for path in gone]
    tails = {tuple(parts[start:]) for parts in names for start in range(len(parts))}
    found = set(outcome.kept_out if gone else ())
    for folder in list(filter(os.path.isdir, found)):
        found.update("/".join([folder, *tail]) for tail in tails if exists(f"{folder}/{tail[0]}"))
    return list(filter(os.path.isfile, found))


def _files_in(places: Iterable[str]) -> Iterator[str]:
    for place in places:
        inside = (f"{folder}/{name}" for folder, _, names in os.walk(place) for name in names)
        yield from filter(os.path.isfile, (place, *inside))


def _blob_id(file: str, algorithm: str) -> str:
    try:
        with open(file, "rb") as stream:
            digest = hashlib.new(algorithm, b"blob %d\0" % os.fstat(stream.fileno()).st_size)
            for chunk in chunks(stream):
                digest.update(chunk)
    except OSError:
        return ""
    return digest.hexdigest()
