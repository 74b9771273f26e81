"""The results in an archive: choosing and checking them for `export`, and taking them out again."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from runpack.base.disk import filling
from runpack.base.errors import DamagedError, RunpackError
from runpack.base.files import chunks_of, is_within, sha256_of
from runpack.base.model import Model
from runpack.base.report import Advance, Reporter, counted
from runpack.bundle import readers
from runpack.bundle.archive import Member
from runpack.bundle.code import is_system_text
from runpack.bundle.manifest import FORMAT
from runpack.credentials.scanner import Scanner
from runpack.job.left_files import LeftFile, left_files
from runpack.paths import filetypes
from runpack.recipe.patterns import Patterns
from runpack.reproduction import redaction
from runpack.reproduction.experiment import Experiment
from runpack.reproduction.redaction import Redactor
from runpack.runs.results.compared import inner_name
from runpack.runs.results.outputs import REMOVED

LIST = "results.json"
FOLDER = "results"
_NAMED = 5  # in a message


class ResultList(Model):
    format: int = FORMAT
    files: dict[str, str] = {}  # the member with each one's content; a link has that of the file that it led to


class Choice:
    """Lines of a .gitignore, or paths of the host. The last one that matches a file decides, and none means all."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._rules = [(line, Patterns([line.removeprefix("!")], "--with-results")) for line in lines]
        self._default = all(line.startswith("!") for line in lines)
        self.unmatched = dict.fromkeys(line for line in lines if not line.startswith("!"))

    def has(self, name: str, location: str = "") -> bool:
        chosen = self._default
        for line, pattern in self._rules:
            path = line.removeprefix("!")
            is_there = location and os.path.isabs(path) and is_within(location, os.path.normpath(path))
            if is_there or pattern.match(name) or pattern.match(inner_name(name)):
                chosen = path == line
                self.unmatched.pop(line, None)
        return chosen


def choose(subject: Experiment, choice: Choice, reporter: Reporter) -> dict[str, LeftFile]:
    """By their names. A link counts as the results that it leads to, and never as any other file."""
    assert subject.run
    left = list(left_files(subject.run, subject.bundle))
    recorded = subject.ended().files.outputs
    regular = {os.path.realpath(f.found.location): f for f in left if stat.S_ISREG(f.found.status.st_mode)}
    chosen: dict[str, LeftFile] = {}
    left_out: dict[str, list[str]] = {"is gone": [], "leads out of the results": [], "was written after the run": []}
    for file in left:
        below = dict(_files_at(file, regular))
        if not below and choice.has(file.name, file.found.location):
            left_out["leads out of the results"].append(file.name)
        for rest, content in below.items():
            if choice.has(file.name + rest, file.found.location + rest):
                if content.is_rewritten and content.name not in recorded:
                    left_out["was written after the run"].append(file.name + rest)
                else:
                    chosen[file.name + rest] = content
    there = {file.name for file in left}
    gone = (name for name, digest in recorded.items() if digest != REMOVED and name not in there)
    left_out["is gone"] += filter(choice.has, gone)
    for why, names in left_out.items():
        if names:
            reporter.warn(f"not in the archive, of run {subject.label}, as it {why}: {_some(names)}")
    return chosen


def _files_at(file: LeftFile, regular: Mapping[str, LeftFile]) -> Iterator[tuple[str, LeftFile]]:
    """Each with the rest of its path, which only a link to a folder gives."""
    real = os.path.realpath(file.found.location)
    if real in regular:
        yield "", regular[real]
    elif os.path.isdir(real):
        yield from ((path[len(real) :], inner) for path, inner in regular.items() if is_within(path, real))


def check(subject: Experiment, files: Mapping[str, LeftFile], values: set[str] | None, reporter: Reporter) -> None:
    """Refuse what is no longer as the run left it, and what holds a secret unless `values` is None."""
    outcome, distinct = subject.ended(), {file.name: file for file in files.values()}
    redactor = None if values is None else Redactor(values)
    changed = []
    secret = [name for name in files if redactor and redactor.finds([os.fsencode(name)])]
    size = sum(file.found.status.st_size for file in distinct.values())
    with reporter.task(f"Checking the results of run {subject.label}", size) as advance:
        for name, file in distinct.items():
            path, known = Path(file.found.location), outcome.files.outputs.get(name)
            if (known and known != sha256_of(path)) or (file.is_rewritten and name in outcome.edited_later):
                changed.append(name)
            elif redactor and _holds_secret(path, redactor):
                secret.append(name)
            advance(file.found.status.st_size)
    if changed:
        raise RunpackError(
            f"{counted(len(changed), 'result')} changed after run {subject.label} ended: {_some(changed)}",
            f"Choose others, or leave one out with --with-results '!{changed[0]}'",
        )
    if redactor and (secret := [redactor.text(name) for name in dict.fromkeys(secret)]):
        raise RunpackError(
            f"{counted(len(secret), 'result')} of run {subject.label} may hold a credential: {_some(secret)}",
            f"Leave one out with --with-results '!{secret[0]}', or export them as they are with --allow-secrets.",
        )


def _holds_secret(path: Path, redactor: Redactor) -> bool:
    if filetypes.looks_like_credentials(path):
        return True
    if Scanner({}).search(path.name, chunks_of(path)) or redactor.finds(chunks_of(path)):
        return True
    if b"\0" in next(chunks_of(path), b""):
        return False
    # In a vocabulary, a number follows the word "password".
    return any(not found.value.isdecimal() for found in redaction.in_stream(chunks_of(path)))


def held(subject: Experiment) -> dict[str, str]:
    """The results that an archive has of a run or a sweep, each with its member. A point's begin with its number."""
    if not (archive := subject.archive) or LIST not in archive.listed:
        return {}
    files = archive.parse(ResultList, LIST).files
    index = subject.outcome.record.point_index if subject.outcome and subject.part != "run" else None
    start = "" if index is None else f"{index}/"
    return {name.removeprefix(start): member for name, member in files.items() if name.startswith(start)}


def size_of(subject: Experiment, files: Mapping[str, str]) -> int:
    listed = subject.archive.listed if subject.archive else {}
    return sum(listed[member].size for member in set(files.values()) if member in listed)


def extract(subject: Experiment, target: Path, reporter: Reporter) -> dict[str, str]:
    """Fill the new or empty folder `target` with plain files, each checked against its hash."""
    if not (subject.archive and (files := held(subject))):
        hint = f"runpack status {subject.label} says where they are." if subject.run else "Export with --with-results."
        raise RunpackError(f"{subject.label} is no archive with results", hint)
    for name in files:
        if not is_system_text(name) or not {"", ".", ".."}.isdisjoint(name.split("/")):
            raise DamagedError(f"{subject.label} is damaged: {name!r} is not the name of a result")
    written: dict[str, Path] = {}
    with filling(target) as real, reporter.task(f"Writing {target}", size_of(subject, files)) as advance:
        real.mkdir(parents=True, exist_ok=True)
        readers.narrow(real, subject.bundle.readers)
        for name, member in files.items():
            (path := real / name).parent.mkdir(parents=True, exist_ok=True)
            if member in written:
                shutil.copyfile(written[member], path)
                continue
            blob, content = subject.archive.listed.get(member), subject.bundle.members.get(member)
            if not (blob and content and _copy(content, path, advance) == blob.sha256):
                raise subject.bundle.damaged(member)
            written[member] = path
    return files


def _copy(content: Member, path: Path, advance: Advance) -> str:
    digest = hashlib.sha256()
    with path.open("xb") as file:
        for chunk in content.chunks(advance):
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest()


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")
