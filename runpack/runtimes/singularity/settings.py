"""What a site's apptainer.conf or singularity.conf says about images and mounts."""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from runpack.base.files import is_within
from runpack.base.regex import Regex

Kind = Literal["sif", "squashfs", "dir"]  # of an image, as `allow container` names them

_DIRECTIVE = Regex(r"^\s*([a-zA-Z _-]+)[ \t]*=(.*)$", re.MULTILINE)
_LOOP_DEVICES = 256
_LIMITS = ("limit container paths", "limit container owners", "limit container groups")
_SWITCHES = {
    **{f"allow container {kind}": "no" for kind in ("sif", "squashfs", "dir")},
    "user bind control": "no",
    "mount hostfs": "yes",
    "oci mode": "yes",
    "mount dev": "minimal",
    "enable overlay": "no",
    "enable underlay": "no",
}


@dataclass(frozen=True)
class Settings:
    """Empty for a runtime whose file cannot be read, which then counts as having the defaults."""

    file: str = ""
    values: Mapping[str, list[str]] = field(default_factory=dict)

    @classmethod
    def read(cls, file: str) -> Settings:
        with contextlib.suppress(OSError):
            return cls.parse(file, os.fsdecode(Path(file).read_bytes()))
        return cls(file)

    @classmethod
    def parse(cls, file: str, content: str) -> Settings:
        """As the runtime does: a directive may be repeated, and may hold a list. Of a switch, the first counts."""
        values: dict[str, list[str]] = {}
        for name, text in _DIRECTIVE.findall(content):
            values.setdefault(name.strip(), []).extend(filter(None, map(str.strip, text.split(","))))
        return cls(file, {name: listed for name, listed in values.items() if listed})

    def quote(self, name: str) -> str:
        return f"`{name} = {', '.join(self.values[name])}`"

    def is_set(self, switch: str) -> bool:
        """Whether it is not at its default."""
        return self.values.get(switch, [])[:1] == [_SWITCHES[switch]]

    def notable(self) -> list[str]:
        """The names of those that bear on how a bundle runs."""
        return [*(name for name in _LIMITS if name in self.values), *filter(self.is_set, _SWITCHES)]

    @property
    def binds(self) -> dict[str, str]:
        """What is mounted into every container: the source for each target, which is spelt as in the file."""
        pairs = (bind.split(":")[:2] for bind in self.values.get("bind path", ()))
        return {pair[-1]: pair[0] for pair in pairs if pair[-1].startswith("/")}

    @property
    def loop_devices(self) -> int:
        number = self.values.get("max loop devices", [""])[0]
        return int(number) if number.isdecimal() else _LOOP_DEVICES

    @property
    def shares_loop_devices(self) -> bool:
        return self.values.get("shared loop devices", [])[:1] == ["yes"]

    @property
    def paths(self) -> list[str]:
        return self.values.get("limit container paths", [])

    def allows_place(self, path: str | Path) -> bool:
        return not self.paths or any(is_within(os.path.realpath(path), os.path.realpath(top)) for top in self.paths)

    def allows_owner(self, uid: int) -> bool:
        if not (names := self.values.get("limit container owners")):
            return True
        for name in names:
            with contextlib.suppress(KeyError):
                if pwd.getpwnam(name).pw_uid == uid:
                    return True
        return False

    def allows_group(self, gid: int) -> bool:
        return "limit container groups" not in self.values or gid in self._groups()

    def own_group(self) -> int | None:
        """A group that images must have, and to which this user can give a file."""
        return next((gid for gid in self._groups() if gid in (os.getegid(), *os.getgroups())), None)

    def against(self, kind: Kind, place: str | Path, uid: int, gid: int) -> str | None:
        """The name of the setting that forbids such an image."""
        verdicts = (self.allows_place(place), self.allows_owner(uid), self.allows_group(gid))
        allowed = dict(zip(_LIMITS, verdicts, strict=True))
        allowed[f"allow container {kind}"] = not self.is_set(f"allow container {kind}")
        return next((name for name, is_allowed in allowed.items() if not is_allowed), None)

    def against_own(self, kind: Kind, place: str | Path) -> str | None:
        """The same for an image that this user is to make."""
        group = self.own_group()
        return self.against(kind, place, os.geteuid(), os.getegid() if group is None else group)

    def _groups(self) -> list[int]:
        found = []
        for name in self.values.get("limit container groups", ()):
            with contextlib.suppress(KeyError):
                found.append(grp.getgrnam(name).gr_gid)
        return found
