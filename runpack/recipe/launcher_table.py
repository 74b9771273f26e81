"""What the reader of a recipe knows of launchers. They lie above it, so their table is passed down."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from runpack.base.errors import suggest


class KnownLauncher(Protocol):
    @property
    def entry_points(self) -> tuple[str, ...]: ...


LauncherTable = Mapping[str, KnownLauncher]


def unknown_launcher(name: str, table: LauncherTable) -> str:
    """The complaint about a name that is not in the table, with a spelling hint."""
    return f'unknown launcher "{name}". {suggest(name, table)}'


def programs_of(table: LauncherTable) -> set[str]:
    """The words that a command with a launcher can begin with. A module's dotted name can only follow `-m`."""
    return {entry.split()[0] for launcher in table.values() for entry in launcher.entry_points if "." not in entry}
