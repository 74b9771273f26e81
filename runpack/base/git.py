"""Running git so that it reads a repository and changes nothing in it."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Literal

from runpack.base import process
from runpack.base.errors import RunpackError, ToolError
from runpack.base.hostpath import holds_home

# Any other GIT_ variable could point git at another repository or index, as happens inside a hook.
_USER_SETTINGS = ("GIT_CONFIG_", "GIT_EXEC_PATH")
_READ_ONLY = {
    "GIT_OPTIONAL_LOCKS": "0",  # or `git status` rewrites the index
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LC_ALL": "C",
}
_PIPE_BYTES = 4096  # what a pipe always takes without waiting for its reader


@dataclass(frozen=True)
class Git:
    top: Path
    env: Mapping[str, str]

    def run(self, *arguments: str, stdin: bytes = b"", check: bool = True) -> process.Result:
        return process.run(self._argv(arguments), cwd=self.top, env=self.env, stdin=stdin, check=check)

    def ask(self, *arguments: str) -> str | None:
        """A one-line answer, or None where git has none."""
        result = self.run(*arguments, check=False)
        return None if result.code else result.text.removesuffix("\n")

    @cached_property
    def object_format(self) -> Literal["sha1", "sha256"]:
        return "sha256" if self.ask("rev-parse", "--show-object-format") == "sha256" else "sha1"

    @contextmanager
    def stream(self, *arguments: str, stdin: IO[bytes] | int) -> Iterator[process.Child]:
        """Start a command whose input or output may not fit in memory."""
        with tempfile.TemporaryFile() as errors:
            argv = self._argv(arguments)
            child = process.start(argv, cwd=self.top, env=self.env, stdin=stdin, stdout=process.PIPE, stderr=errors)
            cut_short = False
            try:
                with child:
                    yield child
            except (EOFError, BrokenPipeError):
                cut_short = True
            if child.returncode or cut_short:
                errors.seek(0)
                said = errors.read().decode(errors="replace").strip()
                raise ToolError(f"git {arguments[0]} failed in {self.top}: {said}", output=said)

    @staticmethod
    def _argv(arguments: Sequence[str]) -> list[str]:
        return ["git", "-c", "core.fsmonitor=", *arguments]


def git_is_installed() -> bool:
    return shutil.which("git") is not None


def git_at(top: Path, **variables: str) -> Git:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(_USER_SETTINGS)
    }
    return Git(top, {**inherited, **_READ_ONLY, **variables})


def is_repository(folder: str | Path) -> bool:
    marker = f"{folder}/.git"
    is_locked = os.path.isdir(marker) and not os.access(marker, os.X_OK)
    return is_locked or os.path.isfile(marker) or os.path.isfile(f"{marker}/HEAD")


def enclosing_repository(folder: Path) -> Path | None:
    """The top of the nearest work tree around the real path `folder`. Dotfiles at home are not one."""
    candidates = (place for place in (folder, *folder.parents) if not holds_home(place))
    return next(filter(is_repository, candidates), None)


def open_repository(top: Path) -> Git | None:
    """Open a repository. None if its `.git` leads nowhere, as in a submodule copied from another host."""
    git = git_at(top, GIT_CEILING_DIRECTORIES=str(top.parent))
    result = git.run("rev-parse", "--is-inside-work-tree", check=False)
    if not result.code:
        return git if result.text == "true\n" else None
    said = result.stderr.decode(errors="replace").strip()
    if "not a git repository" in said:
        return None
    if "safe.directory" in said:
        raise RunpackError(
            f"git refuses to read {top}, which belongs to another user",
            f"If you trust that user: {said.splitlines()[-1].strip()}",
        )
    raise RunpackError(f"git cannot read {top}: {said}", "Repair it, so that `git status` works there.")


def borrow_repository(folder: Path, scratch: Path) -> Git:
    """An empty repository, kept in `scratch`, through which git reads a plain folder's .gitignore files."""
    git_at(scratch).run("init", "--quiet", "--template=", "borrowed")
    return git_at(folder, GIT_DIR=str(scratch.absolute() / "borrowed/.git"), GIT_WORK_TREE=str(folder))


class IgnoreRules:
    """Asks one running git about paths as a walk meets them, so that no skipped folder is ever read."""

    def __init__(self, child: process.Child) -> None:
        assert child.stdin and child.stdout
        self._questions, self._answers = child.stdin, child.stdout.fileno()

    @classmethod
    @contextmanager
    def of(cls, git: Git) -> Iterator[IgnoreRules]:
        command = ("check-ignore", "--no-index", "--stdin", "-z", "--verbose", "--non-matching")
        with git.stream(*command, stdin=process.PIPE) as child:
            rules = cls(child)
            yield rules
            rules._questions.close()
            if child.wait() == 1:  # its way to say that nothing was ignored
                child.returncode = 0

    def ignored_among(self, paths: Sequence[str]) -> set[str]:
        longest = max((len(os.fsencode(path)) for path in paths), default=0)
        step = max(1, _PIPE_BYTES // (longest + len("./\0")))
        return {path for start in range(0, len(paths), step) for path in self._ask(paths[start : start + step])}

    def _ask(self, paths: Sequence[str]) -> list[str]:
        self._questions.write(b"".join(b"./%s\0" % os.fsencode(path) for path in paths))
        self._questions.flush()
        answer = b""
        while answer.count(b"\0") < 4 * len(paths):  # source, line, pattern, path
            if not (more := os.read(self._answers, 1 << 16)):
                raise EOFError
            answer += more
        patterns = answer.split(b"\0")[2::4]
        return [path for path, rule in zip(paths, patterns, strict=True) if rule[:1] not in (b"", b"!")]
