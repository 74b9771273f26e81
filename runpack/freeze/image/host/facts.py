"""What a build knows and remembers of this machine. One that has nothing to pack loads none of the code for that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runpack.base.model import Model
from runpack.bundle.blob import Blob
from runpack.bundle.image import Image
from runpack.freeze.image.environment import ActiveEnvironment
from runpack.freeze.image.host.programs import Programs
from runpack.freeze.image.host.shell import Shell


class WholeSystem(Model):
    base: Blob
    own_folders: tuple[str, ...]
    programs: tuple[str, ...]  # their paths
    libraries: tuple[tuple[str, str, int], ...]  # what its ld.so.cache lists
    large_trees: tuple[str, ...]  # empty folders in the base, over which a bundle that needs one mounts it


@dataclass(frozen=True)
class Needs:
    """Real or named paths, each with what needs it."""

    files: dict[str, str]
    folders: dict[str, str]
    insisted: list[str]  # those that the recipe lists


class Host(NamedTuple):
    """What is known of this machine before any file of the environment is read."""

    active: ActiveEnvironment
    extensions: Sequence[str]  # the code's compiled files
    shell: Shell
    system: WholeSystem | None  # None for a minimal base
    programs: Programs
    needs: Needs
    in_local: Sequence[str]  # what a run mounts below /usr/local


class Composed(Model):
    image: Image
    requirements: str
    conda_list: str | None
    settings_files: tuple[str, ...]
    private: dict[str, str]  # path -> why it is left out
    rewritten: tuple[str, ...]
    permissions: int
    warnings: tuple[str, ...]
    taken: dict[str, str]  # each prefix outside the environment -> why it was needed, if it is large
    left: tuple[str, ...]  # large trees
    loose: tuple[str, ...]
