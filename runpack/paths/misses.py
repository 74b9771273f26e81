"""Finds what a run looked for in vain although the host has it. Only the host can tell, so it is judged there."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from runpack.agent import layout
from runpack.agent.watcher.misses import MACHINES_PROGRAM
from runpack.agent.watcher.notes import Report, Use
from runpack.agent.watcher.spec import Holder, WatchSpec
from runpack.base.files import is_within
from runpack.bundle.image import Image
from runpack.paths.classify import PRIVATE_FOLDERS
from runpack.runs.record import Miss, MissKind

_MOST = 50
_SOFTWARE = re.compile(r"/(usr|etc|s?bin|lib(32|64|x32)?|var/lib)(/.*)?", re.S)
_NO_FILES = re.compile(
    rf"/(proc|sys|dev|run|var/(run|cache)|boot|\.singularity\.d|{layout.ROOT[1:]})(/.*)?|/\.\w+env", re.S
)
_NOT_WORTH_A_WORD = re.compile(r".*/(__pycache__|\.git)(/.*)?|.*\.pyc", re.S)
# An image leaves these out on purpose: they must be the node's own, or mean nothing in a job.
_MACHINES_FILE = re.compile(
    r".*/(lib(cuda|nvidia|nvcuvid|nvoptix|cudadebugger|slurm|munge|nss_)[^/]*\.so[^/]*|slurm[^/]*(/.*)?)"
    r"|/usr(/local)?/share/(locale|locale-langpack|man|info|doc)(/.*)?|(/usr)?/lib/(modules|firmware|debug)(/.*)?"
    r"|/etc/(host(s|name|id|\.conf)|machine-id|(gai|krb5|pip|nccl|resolv|ld\.so)\.conf(\.d)?|git(config|attributes)"
    r"|(sub[ug]id|g?shadow|passwd|group|netgroup|[fm]tab|environment|profile(\.d)?|bash[._]?\w*|inputrc|(xdg/)?pip)"
    r"|ssh|ssl/private|security|pam\.d|sudoers|munge|apt|dnf|yum[^/]*|conda|docker|apptainer|singularity)(/.*)?",
    re.S,
)
_MODULE = re.compile(r"No module named '?([\w.]+)")
_CALLER = re.compile(r'File "(/[^"]+)"')


def lacking_programs(image: Image, search_path: Iterable[str]) -> list[str]:
    """The names of the programs that this host has on `search_path`, and that the image does not have."""
    known, found = set(image.programs), set()
    for folder in filter(os.path.isabs, dict.fromkeys(search_path)):
        names = os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else ()
        found |= {name for name in names if name not in known and _is_program(f"{folder}/{name}")}
    return sorted(name for name in found if not MACHINES_PROGRAM.fullmatch(name))


@dataclass(frozen=True)
class Judge:
    """Compares one run's notes with this host."""

    spec: WatchSpec
    image: Image
    workdir: str
    end: float  # of the run; what the host got later was not missed

    def misses(self, reports: Sequence[Report], failure: str) -> tuple[Miss, ...]:
        """`failure` is what the process that failed first printed last."""
        notes = (note for report in reports for note in report.notes)
        wanted = [note.real for note in notes if note.uses & Use.MISSED and not note.files]
        lacking = set((self.spec.lacking or "").split("/"))
        judged = (self._judge(path, lacking) for path in dict.fromkeys([*self._modules(failure), *wanted]))
        misses = list(dict.fromkeys(filter(None, judged)))[: 10 * _MOST]
        inner = [miss for miss in misses if not any(other.path.startswith(f"{miss.path}/") for other in misses)]
        return tuple(inner[:_MOST])

    def _judge(self, path: str, lacking: Collection[str]) -> Miss | None:
        folder, name = os.path.split(path)
        if name in lacking and folder in map(os.path.realpath, self.image.env.get("PATH", "").split(":")):
            return Miss(kind="program", path=name)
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
        if area.point == "/" and not _SOFTWARE.fullmatch(path):
            return "data"
        folder, name = os.path.split(path)
        if os.path.basename(folder) in ("bin", "sbin") and (
            name in self.image.programs or MACHINES_PROGRAM.fullmatch(name)
        ):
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


def _is_program(path: str) -> bool:
    return os.access(path, os.X_OK | os.R_OK) and os.path.isfile(path)
