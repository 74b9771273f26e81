"""A host path that a run needs, before anything is decided about it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple


class Access(Enum):
    """What the program does with a path."""

    UNKNOWN = auto()  # so it is used in place, as it would be with no container
    READ = auto()
    WRITE_OWN = auto()  # results, which belong to one run
    WRITE_SHARED = auto()  # such as a cache, which all runs share


class Requester(NamedTuple):
    """Who named a path."""

    name: str
    is_explicit: bool  # the user wrote the path, so a run stops when it is gone


RECIPE = Requester("recipe", is_explicit=True)
FLAGS = Requester("flags", is_explicit=True)
BUILD = Requester("build", is_explicit=False)  # it came across the path in the code or the environment


@dataclass(frozen=True)
class Need:
    """A path, its access, and who named it."""

    path: Path  # absolute, as the program names it
    named_by: Requester
    access: Access = Access.UNKNOWN
    name: str = ""  # for `--path NAME=...`; if empty, one is made from the path
    is_private: bool = False  # known to be not for others to see

    @property
    def real_path(self) -> str:
        return os.path.realpath(self.path)
