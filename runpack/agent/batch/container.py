"""What a stand-in knows of the container that it runs in."""

from __future__ import annotations

import json
import os
import sys
from typing import NamedTuple, NoReturn

from .. import failure, layout
from ..processes import kill_below
from .spec import DESK

_STOPPED = 1


class Container(NamedTuple):
    step: str  # the name in its reports and logs
    prefix: str  # how the names of what it starts begin
    agent: int  # the process
    given: dict[str, str]  # the variables of Slurm's that the host has

    @property
    def folder(self) -> str:
        """On this node, for its stand-ins to share."""
        return f"{layout.NOTES}/{self.prefix}desk"

    def announce(self) -> None:
        os.makedirs(self.folder, exist_ok=True)
        with open(_file(), "w") as file:
            json.dump(self, file)

    @classmethod
    def find(cls) -> Container:
        with open(_file()) as file:
            return cls(*json.load(file))

    def stop(self, message: str, cause: str) -> NoReturn:
        """Fail the run at once. A script without `set -e` would go on after a mere error."""
        print(f"runpack: {message}", file=sys.stderr, flush=True)
        failure.claim(self.step, None, _STOPPED, message, cause=cause)
        self.abort()

    def abort(self) -> NoReturn:
        kill_below(self.agent)
        os._exit(_STOPPED)


def without_watcher(env: dict[str, str]) -> dict[str, str]:
    """`env` for a program in another container, which has a watcher of its own and may not see this one's."""
    kept = dict(env)
    preloaded = kept.pop("LD_PRELOAD", "").replace(" ", ":").split(":")
    others = ":".join(path for path in preloaded if not path.startswith(layout.NOTES))
    return dict(kept, LD_PRELOAD=others) if others else kept


def _file() -> str:
    """No variable leads to it, since a script may clear them all."""
    return f"{layout.NOTES}/desk-{os.stat(DESK).st_ino}"
