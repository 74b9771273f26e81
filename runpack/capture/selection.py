"""What a walk made of the paths in a folder."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class LeftOut(NamedTuple):
    path: Path
    reason: str


@dataclass
class Selection:
    """What became of a folder's contents. Paths are absolute."""

    frozen: list[str] = field(default_factory=list)  # each folder before its contents
    links: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    in_place: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    merged_roots: list[str] = field(default_factory=list)
    file_count: int = 0
    size: int = 0
    has_content: bool = False  # a frozen file that is more than a placeholder
    has_code: bool = False  # something that must not be hidden by a live folder

    def absorb(self, inner: Selection) -> None:
        self.frozen += inner.frozen
        self.links += inner.links
        self.extras += inner.extras
        self.in_place += inner.in_place
        self.left_out += inner.left_out
        self.warnings += inner.warnings
        self.merged_roots += inner.merged_roots
        self.file_count += inner.file_count
        self.size += inner.size
        self.has_content |= inner.has_content
        self.has_code |= inner.has_code

    def leave_out(self, path: str, reason: str) -> None:
        self.left_out.append(LeftOut(Path(path), reason))
