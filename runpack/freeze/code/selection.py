"""What a walk made of the paths in a folder."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class LeftOut(NamedTuple):
    path: Path
    reason: str


@dataclass
class CodeSelection:
    """What became of a folder's contents. Paths are absolute."""

    frozen: list[str] = field(default_factory=list)  # each folder before its contents
    links: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    in_place: list[str] = field(default_factory=list)
    private: list[str] = field(default_factory=list)  # those of `in_place` that are not for others to see
    pinned: list[str] = field(default_factory=list)  # frozen files in a folder that is used in place
    left_out: list[LeftOut] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # excluded or declared
    warnings: list[str] = field(default_factory=list)
    merged_roots: list[str] = field(default_factory=list)
    file_count: int = 0
    size: int = 0
    permissions: int = 0o444  # the read bits that all frozen files have
    has_content: bool = False  # a frozen file that is more than a placeholder
    has_code: bool = False  # something that must not be hidden by a live folder

    def absorb(self, inner: CodeSelection) -> None:
        self.frozen += inner.frozen
        self.links += inner.links
        self.extras += inner.extras
        self.in_place += inner.in_place
        self.private += inner.private
        self.pinned += inner.pinned
        self.left_out += inner.left_out
        self.skipped += inner.skipped
        self.warnings += inner.warnings
        self.merged_roots += inner.merged_roots
        self.file_count += inner.file_count
        self.size += inner.size
        self.permissions &= inner.permissions
        self.has_content |= inner.has_content
        self.has_code |= inner.has_code

    def leave_out(self, path: str, reason: str) -> None:
        self.left_out.append(LeftOut(Path(path), reason))

    def keep_private(self, path: str, reason: str) -> None:
        self.leave_out(path, reason)
        if os.path.exists(path):  # a symlink may lead nowhere
            self.in_place.append(path)
            self.private.append(path)
