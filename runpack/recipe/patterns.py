"""The recipe's `include` and `exclude` lists, which are written like lines of a .gitignore."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from runpack.base.errors import RunpackError


class Patterns:
    def __init__(self, lines: Sequence[str], label: str = "`code`") -> None:
        # To git, "./data" matches nothing; a person means the one at the top.
        self._lines = [line[1:] if line.startswith("./") else line for line in lines]
        if not lines:
            return
        from pathspec import GitIgnoreSpec  # slow to load, and most recipes have no patterns

        try:
            self._spec = GitIgnoreSpec.from_lines(self._lines)
        except ValueError as error:
            raise RunpackError(f"bad pattern in {label}: {error}", "Write it as in a .gitignore.") from None

    def match(self, path: str, *, is_folder: bool = False) -> bool:
        return bool(self._lines) and self._spec.match_file(f"{path}/" if is_folder else path)

    def may_match_below(self, folder: str) -> bool:
        return any(_reaches_into(line, folder) for line in self._lines if not line.startswith("!"))


def _reaches_into(pattern: str, folder: str) -> bool:
    if "/" not in pattern.rstrip("/"):
        return True
    for part, name in zip(pattern.strip("/").split("/"), folder.split("/"), strict=False):
        if part == "**" or "\\" in part:
            return True
        if not fnmatchcase(name, part):
            return False
    return True
