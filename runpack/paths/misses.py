"""Finds what a run looked for in vain although the host has it. Only the host can tell, so it is judged there."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from runpack.agent import layout
from runpack.agent.watcher.misses import MACHINES_PROGRAM
from runpack.agent.watcher.notes import Report, Use
from runpack.agent.watcher.spec import Holder, WatchSpec
from runpack.base.files import is_within
from runpack.base.regex import Regex
from runpack.bundle.image import Image
from runpack.paths.classify import PRIVATE_FOLDERS
from runpack.runs.record import Miss, MissKind

_MOST = 50
_SOFTWARE = Regex(r"/(usr|etc|s?bin|lib(32|64|x32)?|var/lib)(/.*)?", re.S)
_NO_FILES = Regex(rf"/(proc|sys|dev|run|var/(run|cache)|boot|\.singularity\.d|{layout.ROOT[1:]})(/.*)?|/\.\w+env", re.S)
_NOT_WORTH_A_WORD = Regex(r".*/(__pycache__|\.git)(/.*)?|.*\.pyc", re.S)
# An image leaves these out on purpose: they must be the node's own, or mean nothing in a job.
_MACHINES_FILE = Regex(
    r".*/(lib(cuda|nvidia|nvcuvid|nvoptix|cudadebugger|slurm|munge|nss_)[^/]*\.so[^/]*|slurm[^/]*(/.*)?|openssl\.cnf)"
    r"|/usr(/local)?/share/(locale|locale-langpack|man|info|doc)(/.*)?|(/usr)?/lib/(modules|firmware|debug)(/.*)?"
    r"|/etc/(host(s|name|id|\.conf)|machine-id|(gai|krb5|pip|nccl|resolv|ld\.so)\.conf(\.d)?|git(config|attributes)"
    r"|(sub[ug]id|g?shadow|passwd|group|netgroup|[fm]tab|environment|profile(\.d)?|bash[._]?\w*|inputrc|(xdg/)?pip)"
    r"|ssh|ssl/private|security|pam\.d|sudoers|munge|apt|dnf|yum[^/]*|conda|docker|apptainer|singularity)(/.*)?",
    re.S,
)
# Python's platform module and py-cpuinfo try these to describe the machine, and do without.
_TRIED_IN_PASSING = ("dmesg", "file", "lsb_release", "lspci", "sysctl")
_MODULE = Regex(r"No module named '?([\w.]+)")
_CALLER = Regex(r'File "(/[^"]+)"')


def lacking_programs(image: Image, search_path: Iterable[str]) -> list[str]:
    """The names of the programs that this host has on `search_path`, less those that the image is sure to have.

    It lists a link into a tree that was left out as a program too, and one that is used in place.
    """
    known, found = set(image.programs), set()
    frozen = ("/usr/bin/", "/usr/sbin/", "/bin/", "/sbin/", *(f"{layer.mount_points[0]}/" for layer in image.layers))
    for folder in dict.fromkeys(map(os.path.realpath, filter(os.path.isabs, search_path))):
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                real = os.path.realpath(entry) if entry.is_symlink() else entry.path
                is_sure = entry.name in known and real.startswith(frozen) and not real.startswith("/usr/local/")
                if not is_sure and os.access(real, os.X_OK | os.R_OK) and os.path.isfile(real):
                    found.add(entry.name)
    return sorted(name for name in found if not MACHINES_PROGRAM.fullmatch(name))


class Judge(NamedTuple):
    """Compares one run's notes with this host."""

    spec: WatchSpec
    image: Image
    workdir: str
    end: float  # of the run; what the host got later was not missed

    def misses(self, reports: Sequence[Report], failure: str) -> tuple[Miss, ...]:
        """`failure` is what the process that failed first printed last."""
        notes = (note for report in reports for note in report.notes)
        wanted = {(note.path, note.real): None for note in notes if note.uses & Use.MISSED and not note.files}
        on_path = self.image.env.get("PATH", "").split(":")
        searches = Counter(name for folder, name in (os.path.split(path) for path, _ in wanted) if folder in on_path)
        found = dict.fromkeys(map(self._judge, self._modules(failure)))
        for path, real in wanted:
            folder, name = os.path.split(path)
            is_search = folder in on_path and searches[name] > 1
            found[self._program(name, failure) if is_search else self._judge(real)] = None
        misses = list(filter(None, found))[: 10 * _MOST]
        inner = [miss for miss in misses if not any(other.path.startswith(f"{miss.path}/") for other in misses)]
        return tuple(inner[:_MOST])

    def _program(self, name: str, failure: str) -> Miss | None:
        """For a search of PATH that found nothing."""
        is_told = name not in _TRIED_IN_PASSING or re.search(rf"['\"]{name}['\"]|start {name},", failure)
        return Miss(kind="program", path=name) if is_told and name in (self.spec.lacking or "").split("/") else None

    def _judge(self, path: str) -> Miss | None:
        if not os.path.isabs(path) or "\0" in path or _NOT_WORTH_A_WORD.fullmatch(path):
            return None
        kind = self._kind(path)
        if is_within(path, layout.HOME) and not path.startswith(f"{layout.HOME}/."):  # it is there to hide settings
            kind, path = "data", str(Path.home()) + path[len(layout.HOME) :]
        return Miss(kind=kind, path=path) if kind and self._host_had(path) else None

    def _kind(self, path: str) -> MissKind | None:
        area = self.spec.area_of(path)
        if _NO_FILES.fullmatch(path) or area.holder in (Holder.HOST, Holder.SHARED, Holder.OWN):
            return None
        if area.holder is Holder.CODE:
            return "code" if self.spec.is_own and not os.path.lexists(self.spec.on_host(path)) else None
        if area.holder is Holder.TEMPORARY:
            return "temporary" if area.point in PRIVATE_FOLDERS else "data"
        is_the_images = (
            any(is_within(path, folder) for folder in self.image.own_folders) and self.image.source != "host"
        )
        if area.point == "/" and not (is_the_images or _SOFTWARE.fullmatch(path)):
            return "data"
        folder, name = os.path.split(path)
        is_left_out = MACHINES_PROGRAM.fullmatch(name) or name in _TRIED_IN_PASSING
        if os.path.basename(folder) in ("bin", "sbin") and is_left_out:
            return None
        return None if self.spec.lacking is None or _MACHINES_FILE.fullmatch(path) else "software"

    def _host_had(self, path: str) -> bool:
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                with os.scandir(path) as entries:
                    return status.st_ctime <= self.end and next(entries, None) is not None
        except OSError:
            return False
        return stat.S_ISREG(status.st_mode) and status.st_ctime <= self.end and os.access(path, os.R_OK)

    def _modules(self, failure: str) -> Iterator[str]:
        """Where the checkout would have a module that was not found. Python lists folders, and so leaves no miss."""
        roots = [self.workdir, *(area.point for area in self.spec.areas if area.holder is Holder.CODE)]
        for module in _MODULE.findall(failure)[-1:]:
            callers = map(os.path.dirname, _CALLER.findall(failure)[:1])
            for folder in dict.fromkeys([*callers, *roots, *(f"{root}/src" for root in roots)]):
                yield from (f"{folder}/{module.replace('.', '/')}{ending}" for ending in (".py", "/__init__.py"))
