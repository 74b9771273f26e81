"""What a manifest says about the code."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import AfterValidator, StringConstraints

from runpack.base.model import AbsolutePath, FileName, Model
from runpack.base.regex import Regex
from runpack.base.walk import MAX_DEPTH
from runpack.bundle.blob import Blob

FROZEN_AT = 946_684_800  # the time in every header of a code tar, since tar warns of 0


_NOT_ENCODABLE = Regex("[\0\ud800-\udc7f\udd00-\udfff]")


def is_system_text(text: str) -> bool:
    """Whether `text` can be given to the system, as a path or as an argument of a program."""
    return len(text) < 4096 and not _NOT_ENCODABLE.search(text)


def is_tree_path(path: str) -> bool:
    """Whether `path` is a normal relative path that stays in a work tree and out of its `.git`."""
    parts = path.lower().split("/")
    return is_system_text(path) and len(parts) <= MAX_DEPTH and {"", ".", "..", ".git"}.isdisjoint(parts)


def _tree_path(path: str) -> str:
    if not is_tree_path(path):
        raise ValueError("must be a normal relative path outside .git")
    return path


TreePath = Annotated[str, AfterValidator(_tree_path)]
ObjectId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40}([0-9a-f]{24})?$")]


class GitState(Model):
    commit: ObjectId | None  # None before the first commit
    branch: str | None  # None on a detached HEAD
    remote: str | None  # without credentials
    dirty: bool
    unpushed: tuple[ObjectId, ...] = ()  # those that `packs` holds, newest first
    subfolder: TreePath | None = None  # where the root lies in the repository, unless it is the top
    packs: tuple[Blob, ...] = ()  # git packs: the commits with their trees, then what is only staged, then tags
    shallow: tuple[ObjectId, ...] = ()  # the commits whose parents were left behind
    tags: dict[str, ObjectId] = {}  # those of the commits that `packs` holds
    index: Blob | None = None  # see runpack.bundle.git_index
    ignored: tuple[TreePath, ...] = ()  # frozen although git ignores them, perhaps by a rule of that host
    object_format: Literal["sha1", "sha256"] = "sha1"
    # The settings that change what `git status` says.
    file_mode: bool = True
    autocrlf: bool = False
    lfs: bool = False

    @property
    def blobs(self) -> tuple[Blob, ...]:
        return (*self.packs, self.index) if self.index else self.packs


class NestedRepository(Model):
    """A submodule, or any other repository below a code root. Its files are in the root's tar."""

    path: TreePath  # from the code root
    git: GitState


class CodeRoot(Model):
    """A folder of source, unpacked into `work/<name>` of each run and mounted at each mount point."""

    name: FileName
    tar: Blob
    # Apart from the tar, which a `touch` or another clone then shares. See runpack.bundle.frozen_files.
    times: Blob | None = None
    file_count: int
    mount_points: tuple[AbsolutePath, ...]  # the real path first
    git: GitState | None = None
    nested: tuple[NestedRepository, ...] = ()

    @property
    def blobs(self) -> tuple[Blob, ...]:
        states = [self.git, *(repository.git for repository in self.nested)]
        of_git = (blob for state in states if state for blob in state.blobs)
        return (self.tar, *filter(None, [self.times]), *of_git)
