"""Does for a program what the edges of the container's mounts would refuse it, and the host would not."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import shutil
import time
from typing import Callable

from .. import layout
from ..task_group import JobSpec
from .answerer import Answerer
from .files import unfollowed
from .notes import Answer, Note, Question, Topic
from .spec import Holder, WatchSpec

_MOST_LINKS = 80
_STALLED_SECONDS = 30


class Edges(Answerer):
    def __init__(self, job: JobSpec, step: str, notes: Callable[[], list[Note]]) -> None:
        self._spec = job.watch
        self._emptied: set[str] = set()  # mount points that the program takes for removed

    def answer(self, question: Question) -> Answer | None:
        with contextlib.suppress(OSError):  # then the program gets the error that its own call had
            if question.topic == Topic.IS_READ_ONLY and _take_over(question.path, question.truncates):
                return Answer.RETRY
            if question.topic == Topic.CANNOT_RENAME:
                return _rename(question.origin, question.path, self._spec, self._emptied)
            if question.topic == Topic.CANNOT_REMOVE and question.path.startswith(f"{layout.BORROWED}/"):
                return Answer.DONE if _remove_lent(question.path, self._spec) else None
            if question.topic == Topic.CANNOT_REMOVE and _empty(unfollowed(question.path), self._spec):
                self._emptied.add(unfollowed(question.path))
                return Answer.DONE
            if question.topic == Topic.CANNOT_MAKE and unfollowed(question.path) in self._emptied:
                self._emptied.remove(unfollowed(question.path))
                return Answer.DONE
        return None


def _take_over(path: str, truncates: bool) -> bool:
    """Make the run's own of each borrowed link on the way to `path`, and say whether there was one."""
    has_changed, folder, rest = False, "/", path.split("/")[::-1]
    for _ in range(_MOST_LINKS + len(rest)):
        if not rest:
            break
        place = os.path.normpath(os.path.join(folder, rest.pop()))
        text = os.readlink(place) if os.path.islink(place) else None
        if text and text.startswith(f"{layout.BORROWED}/"):
            _replace_link(place, text, truncates and not rest)
            has_changed, folder = True, place
        elif text:
            folder, rest = "/" if text.startswith("/") else folder, [*rest, *text.split("/")[::-1]]
        else:
            folder = place
    return has_changed


def _remove_lent(lent: str, spec: WatchSpec) -> bool:
    """Remove what stands for it in the run's copy of the code, where `rm -r` began."""
    own = lent[len(layout.BORROWED) :]
    _take_over(os.path.dirname(own), False)
    if spec.area_of(unfollowed(own)).holder is not Holder.CODE:
        return False
    if not os.path.islink(own):
        os.rmdir(own)
    elif os.readlink(own) != (os.readlink(lent) if os.path.islink(lent) else lent):
        return False
    elif os.path.islink(lent) or not (os.path.isdir(lent) and os.listdir(lent)):
        os.unlink(own)
    return not os.path.lexists(own)


def _take_over_all(top: str) -> None:
    """For what leaves the run's copy of the code, where alone a borrowed link is of use."""
    if os.path.islink(top) and os.readlink(top).startswith(f"{layout.BORROWED}/"):
        _replace_link(top, os.readlink(top), False)
    for name in os.listdir(top) if os.path.isdir(top) and not os.path.islink(top) else ():
        _take_over_all(f"{top}/{name}")


def _replace_link(link: str, lent: str, truncates: bool) -> None:
    """A folder becomes one of links. Ranks on several nodes may ask at once, and only one may make the copy."""
    turn = os.path.join(os.path.dirname(link), f".{os.path.basename(link)}.runpack-copy")
    try:
        os.mkdir(turn)
    except FileExistsError:
        while os.path.islink(link) and _is_growing(turn):
            time.sleep(0.05)
        return
    try:
        copy = f"{turn}/copy"
        if not os.path.islink(link):
            return
        if os.path.isdir(lent):
            os.mkdir(copy)
            for entry in os.scandir(lent):
                os.symlink(os.readlink(entry.path) if entry.is_symlink() else entry.path, f"{copy}/{entry.name}")
            os.utime(copy, ns=(os.stat(lent).st_atime_ns, os.stat(lent).st_mtime_ns))
            if _exchange(copy, link):
                return
            os.unlink(link)
        elif truncates or not os.path.exists(lent):
            open(copy, "a").close()
        else:
            shutil.copy2(lent, copy)
        os.rename(copy, link)
    finally:
        shutil.rmtree(turn, ignore_errors=True)


def _exchange(one: str, other: str) -> bool:
    """Swap two names, so that no other rank finds one missing. Network file systems cannot."""
    renameat2, here, exchange = {"x86_64": 316, "aarch64": 276}[os.uname().machine], -100, 2
    return not ctypes.CDLL(None).syscall(renameat2, here, os.fsencode(one), here, os.fsencode(other), exchange)


def _is_growing(turn: str) -> bool:
    try:
        places = [turn, *(f"{turn}/{name}" for name in os.listdir(turn))]
        return time.time() - max(map(os.path.getctime, places)) < _STALLED_SECONDS
    except FileNotFoundError:
        return False


def _rename(origin: str, target: str, spec: WatchSpec, emptied: set[str]) -> Answer | None:
    if _take_over(os.path.dirname(origin), False) | _take_over(os.path.dirname(target), False):
        with contextlib.suppress(OSError):
            os.rename(origin, target)
            return Answer.DONE
    origin, target = unfollowed(origin), unfollowed(target)
    if not all(os.access(os.path.dirname(path), os.W_OK) for path in (origin, target)):
        return None
    if _is_mount(origin, spec) and _is_hosts(origin, spec) and not _is_hosts(target, spec):
        return None  # the host's data would end up in the run's folder, and go with it
    if _is_mount(origin, spec) or _is_mount(target, spec):
        return Answer.DONE if _move_content(origin, target, spec, emptied) else None
    on_host = [_on_host(path, spec) for path in (origin, target)]
    if on_host == [origin, target]:
        return None  # the host has that edge too
    if spec.area_of(target).holder is not spec.area_of(origin).holder:
        _take_over_all(origin)
    try:
        os.rename(on_host[0] or origin, on_host[1] or target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            return None
        _move(origin, target)
    return Answer.DONE


def _move_content(origin: str, target: str, spec: WatchSpec, emptied: set[str]) -> bool:
    """A mount point stays where it is, so what it holds is moved."""
    if os.path.islink(origin) or not all(_may_change(path) for path in (origin, target) if _is_mount(path, spec)):
        return False
    if os.path.isdir(origin):
        os.makedirs(target, exist_ok=True)
        if os.listdir(target):
            return False
        for name in os.listdir(origin):
            if not _rename(f"{origin}/{name}", f"{target}/{name}", spec, emptied):
                return False
    else:
        shutil.copy2(origin, target)
    emptied.discard(target)
    if _empty(origin, spec):
        emptied.add(origin)
    else:
        os.rmdir(origin) if os.path.isdir(origin) else os.unlink(origin)
    return True


def _move(origin: str, target: str) -> None:
    """Between file systems. As with a rename, nobody sees half of it under the new name."""
    folder, name = os.path.split(target)
    partial = f"{folder}/.{name[:200]}.{os.urandom(4).hex()}.partial"
    is_folder = os.path.isdir(origin) and not os.path.islink(origin)
    try:
        if is_folder:
            shutil.copytree(origin, partial, symlinks=True)
        else:
            shutil.copy2(origin, partial, follow_symlinks=False)
        os.rename(partial, target)
    except OSError:
        _remove(partial, is_folder)
        raise
    _remove(origin, is_folder)


def _remove(path: str, is_folder: bool) -> None:
    shutil.rmtree(path) if is_folder else os.unlink(path)


def _empty(path: str, spec: WatchSpec) -> bool:
    """The nearest thing to removing a mount point."""
    if not (_is_mount(path, spec) and _may_change(path)):
        return False
    if os.path.isdir(path):
        return not os.listdir(path)
    os.truncate(path, 0)
    return True


def _may_change(path: str) -> bool:
    """Not a file with other names, which a rename or a removal would leave as they are."""
    return os.access(path, os.W_OK) and (os.path.isdir(path) or os.stat(path).st_nlink == 1)


def _on_host(path: str, spec: WatchSpec) -> str | None:
    """The same place by the host's name, if the container shows that."""
    area = spec.area_of(path)
    name = area.source + path[len(area.point) :]
    shown = spec.area_of(name)
    return name if area.source and shown.holder.is_hosts and shown.source == shown.point else None


def _is_hosts(path: str, spec: WatchSpec) -> bool:
    return spec.area_of(path).holder.is_hosts


def _is_mount(path: str, spec: WatchSpec) -> bool:
    area = spec.area_of(path)
    return area.point == path and area.holder != Holder.IMAGE
