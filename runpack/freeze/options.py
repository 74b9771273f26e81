"""What to freeze, as `build` and `run` are told it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runpack.base import hostpath
from runpack.base.files import PathLike
from runpack.base.report import Reporter
from runpack.launchers import LAUNCHERS
from runpack.recipe import draft as drafts
from runpack.recipe.default import DEFAULT_NAMES, find_default
from runpack.recipe.draft import Draft
from runpack.recipe.template import literal


@dataclass(frozen=True)
class BuildOptions:
    recipe: PathLike | None = None
    command: Sequence[str] = ()  # with a script, its arguments
    script: PathLike | None = None
    image: str | None = None
    launcher: str | None = None
    inputs: Mapping[str, PathLike] = field(default_factory=dict)
    outputs: Mapping[str, PathLike] = field(default_factory=dict)
    mounts: Mapping[str, PathLike] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Sequence[str] = ()
    isolated: bool = False
    allow_secrets: bool = False
    full_fingerprints: bool = False
    file: PathLike | None = None  # to write the bundle to, beside the store
    thin: bool = False
    force: bool = False

    def draft(self, verb: str, reporter: Reporter) -> Draft:
        """The recipe with the flags on top. `verb` is the runpack command that hints should name."""
        keys = {key: value for key, value in self._keys().items() if value}
        default = find_default(Path())
        if self.recipe or not keys.keys() & {"command", "script"}:
            return drafts.from_file(Path(self.recipe or default or DEFAULT_NAMES[0]), keys, LAUNCHERS, verb)
        if "command" in keys and default:
            reporter.note(
                f"{default} is not used, since a command is given. To use both: runpack {verb} {default} -- ..."
            )
        return drafts.from_command_line(keys, LAUNCHERS)

    def _keys(self) -> dict[str, Any]:
        here, image = hostpath.current_folder(), self.image
        if image and os.path.exists(image):
            image = str(hostpath.absolute(image, here))
        keys: dict[str, Any] = {"image": image, "launcher": self.launcher, "command": list(self.command)}
        for key, named in (("inputs", self.inputs), ("outputs", self.outputs), ("mounts", self.mounts)):
            keys[key] = drafts.typed_paths(key, named)
        keys |= {"env": dict(self.env), "secrets": list(self.secrets), "isolated": self.isolated}
        if self.script:
            path = hostpath.absolute(Path(self.script), here)
            keys |= {"script": str(path).replace("$", "$$"), "arguments": list(map(literal, keys.pop("command")))}
        return keys
