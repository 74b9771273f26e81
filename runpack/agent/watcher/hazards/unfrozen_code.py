"""Keeps a copy of the code that a run loads from outside its bundle, and stops the run if that code has changed."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import stat
from typing import Callable, Iterator

from ... import layout
from ...job import publish
from ..answerer import Stop
from ..files import have_same_bytes
from ..spec import Holder, WatchSpec
from .caches import Caches
from .claims import Claims

_MOST_COPIES = 5000
_MOST_BYTES = 200_000_000  # of all the copies
_MOST_UNKEPT = 20  # files beyond those limits, which are only named
_BYTECODE = re.compile(r"/__pycache__/([^/]+?)\.[^./]+(\.opt-\d)?\.pyc$")


class UnfrozenCode:
    def __init__(self, spec: WatchSpec, claims: Claims, caches: Caches, claim_crowds: Callable[[], None]) -> None:
        self._spec, self._claims, self._caches, self._claim_crowds = spec, claims, caches, claim_crowds
        self._copies = self._bytes = 0
        self._unkept: set[str] = set()
        self._passed: dict[str, tuple[str, int]] = {}

    def check(self, named: str) -> bool:
        """Call before a process reads or starts a file. Returns whether it is unfrozen code, which may yet change."""
        named = _BYTECODE.sub(r"/\1.py", named)  # Python reads only that while the source is unchanged
        path = os.path.realpath(named)
        if not self._spec.area_of(path).holder.is_hosts or self._caches.holds(path):
            return False
        try:
            status = os.stat(path)
            if self._passed.get(named) == (path, status.st_ctime_ns):
                return True
            if not stat.S_ISREG(status.st_mode) or self._is_the_sites(path, status) or self._is_generated(path, status):
                return False
            original = path[len(layout.BORROWED) :] if path.startswith(f"{layout.BORROWED}/") else path
            change = self._change(named, path, layout.UNFROZEN + original, status)
            if not change and not os.path.isfile(layout.UNFROZEN + original):
                self._keep(path, original, status.st_size)
        except OSError:  # it is gone, or there is no room for a copy
            return True
        if change:
            self._claim_crowds()
            if not self._is_generated(path, status):
                raise Stop(f"{original} is not frozen, and {change}", "unfrozen_code")
        self._passed[named] = path, status.st_ctime_ns
        return True

    def _is_the_sites(self, path: str, status: os.stat_result) -> bool:
        """What a site mounts, such as its fabric's libraries, must be this machine's."""
        return status.st_uid != os.getuid() and self._spec.area_of(path).point in self._spec.site_points

    def _is_generated(self, path: str, status: os.stat_result) -> bool:
        """Whether this run wrote it, or another point of its sweep, or a run that it follows."""
        name, is_new = self._spec.on_host(path), status.st_ctime > self._spec.created
        claim = self._claims.on(name)
        wider = [*self._claims.on_crowds_around(name), *self._claims.above(name)] if is_new and not claim else []
        for found in filter(None, [claim, *wider]):
            if self._claims.is_kin(found.run) or self._claims.is_awaited(found.run):
                end = self._claims.end_of(found.run)
                if end is None or status.st_ctime <= end:
                    return True
        return False

    def _change(self, named: str, path: str, copy: str, status: os.stat_result) -> str | None:
        """What has happened to the file, as the end of a sentence."""
        if os.path.isfile(copy):
            kept = os.stat(copy)
            is_untouched = status.st_ctime < kept.st_ctime and status.st_mtime_ns == kept.st_mtime_ns
            if is_untouched or have_same_bytes(path, copy):
                return None
            return f"has changed since this run first loaded it. That version is in {self._spec.on_host(copy)}"
        if status.st_ctime > self._spec.submitted:
            return "has changed since the run was submitted"
        if self._passed.get(named, (path,))[0] != path:
            return f"has taken the place of {self._passed[named][0]}, which this run loaded as {named}"
        for place in _on_the_way(named):
            found = os.lstat(place)
            was_put_there = stat.S_ISLNK(found.st_mode) or found.st_ctime_ns > found.st_mtime_ns
            # Once the job has started, it may be the program's own doing.
            was_queued = self._spec.submitted < found.st_ctime < os.stat(layout.SETTINGS).st_ctime
            if was_put_there and was_queued and self._spec.area_of(place).holder is Holder.HOST:
                return f"{place} has been replaced since the run was submitted"
        return None

    def _keep(self, path: str, original: str, size: int) -> None:
        if self._copies >= _MOST_COPIES or self._bytes + size > _MOST_BYTES:
            if original not in self._unkept and len(self._unkept) < _MOST_UNKEPT:
                self._unkept.add(original)
                publish(f"{hashlib.sha256(os.fsencode(original)).hexdigest()[:16]}.unkept", original)
            return
        self._copies, self._bytes = self._copies + 1, self._bytes + size
        partial = f"{layout.UNFROZEN}/.{os.urandom(8).hex()}"  # other nodes may be at it too
        os.makedirs(os.path.dirname(layout.UNFROZEN + original), exist_ok=True)
        shutil.copyfile(path, partial)
        status = os.stat(path)
        os.chmod(partial, status.st_mode & 0o755 | 0o400)
        os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.rename(partial, layout.UNFROZEN + original)


def _on_the_way(named: str) -> Iterator[str]:
    """What could be swapped for another version with no change to the file: each link, and the folders of its code."""
    place, is_code = named, True
    while place != "/":
        if os.path.islink(place) or (is_code and place != named):
            yield place
        is_code = is_code and (place == named or os.path.exists(f"{place}/__init__.py"))
        place = os.path.dirname(place)
