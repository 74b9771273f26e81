"""Makes the repositories of a run's work copy. It happens at submission, since a compute node may lack git."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

from runpack.base.errors import DamagedError
from runpack.base.git import git_is_installed
from runpack.bundle import git_dir
from runpack.bundle.bundle import Bundle
from runpack.bundle.frozen_files import frozen_members

FOLDER = "git"
_MARKER = "frozen"  # by which inherit.sh tells these from a repository that a program has cloned


def write(bundle: Bundle, folder: Path) -> None:
    """`git/ROOT/PATH/.git` below `folder` for each repository. The bundle must be in the store."""
    if (folder / FOLDER).exists() or not git_is_installed():
        return
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        (partial := Path(scratch, FOLDER)).mkdir()
        for root in bundle.manifest.code:
            repositories = bundle.manifest.repositories_in_work(root)
            members = frozen_members(bundle, root) if any(repositories) else {}  # only nested ones need them
            for path, state in repositories.items():
                if path and not (path in members and members[path].header.isdir()):
                    raise DamagedError(f"the repository {path!r} is not a folder of the frozen code")
                (top := partial / root.name / path).mkdir(parents=True, exist_ok=True)
                git_dir.make(top, state, bundle.store, with_lfs=False)
                (top / ".git" / _MARKER).touch()
        partial.rename(folder / FOLDER)


def warnings(bundle: Bundle) -> Iterator[str]:
    if any(map(bundle.manifest.repositories_in_work, bundle.manifest.code)) and not git_is_installed():
        yield "git is not installed here, so the program will not find its repository. Install it, or load its module."
