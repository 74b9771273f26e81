"""Builds a Dockerfile with spython's converter and Apptainer.

The converter turns much into a definition file that builds, but builds something else. So it is given
only instructions that it is known to get right, one to a line, and anything else is refused.
"""

from __future__ import annotations

import os
import posixpath
import re
import shlex
import string
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.regex import Regex
from runpack.bundle.blob import Blob
from runpack.freeze.image.bases import builder, registry
from runpack.freeze.image.source import Base, ImageRequest
from runpack.freeze.image.stat_cache import digest_of_tree

_WAYS_OUT = (
    "No Docker engine answers here. Start one or set DOCKER_HOST; or build the image elsewhere and name it "
    "as docker://REF or by its `docker save` file; or write a definition file."
)
_OF_NO_EFFECT = ("CMD", "ENTRYPOINT", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "STOPSIGNAL", "VOLUME")
_PRIVATE_FOLDERS = ("/tmp", "/var/tmp")
_SET_BY_A_SHELL = {"HOME", "HOSTNAME", "LANG", "PWD", "SHELL", "TERM", "USER"}
_PATH = Regex(r"[\w@%+=./-]+")
_WORD = r"(?:[\w@%+=:,./-]|\$\w|\$\{\w+(?::[-+][\w:./$-]*)?\})+"
_VALUE = rf"""(?:{_WORD}(?<!=)|"(?:[^"\\`$]|\$\w|\$\{{\w+\}})*"|'[^']*')"""
_ASSIGNMENT = Regex(rf"([A-Za-z_]\w*)=({_VALUE})(?:\s+|$)")


class Instruction(NamedTuple):
    line: int
    keyword: str
    rest: str


class _Unfaithful(Exception):
    """A Dockerfile needs an engine. The text completes "only Docker can build"."""


def build(request: ImageRequest, file: Path, text: str, context: Path) -> Base:
    vetted = vet(file, text, context, request.wanted.args)
    pinned = registry.resolve("docker", vetted.parent, request.reporter)
    plain = "\n".join([f"FROM {pinned}", "RUN set -a", *vetted.lines, ""])  # -a: a RUN sees each ENV and ARG

    def make() -> Blob:
        request.reporter.note(f"No Docker engine answers, so {file.name} is converted and built with Apptainer.")
        with builder.workshop() as folder:
            (folder / "Dockerfile").write_bytes(os.fsencode(plain))
            (folder / "image.def").write_bytes(os.fsencode(_convert(folder / "Dockerfile")))
            # Apptainer lends a build the host's own, where a Dockerfile's `rm -rf /tmp/*` would be at work.
            (folder / "tmp").mkdir()
            options = [f"--bind={folder}/tmp:{target}" for target in _PRIVATE_FOLDERS]
            return builder.build_definition(request, folder / "image.def", options, context, [pinned], _WAYS_OUT)

    return Base(request.once("base", [plain, list(map(digest_of_tree, vetted.copied))], make), str(pinned))


def vet(file: Path, text: str, context: Path, args: Mapping[str, str]) -> Vetted:
    vetted = Vetted(context, args)
    for instruction in _instructions(text):
        try:
            vetted.take(instruction.keyword, instruction.rest)
        except _Unfaithful as what:
            raise RunpackError(f"{file}:{instruction.line}: only Docker can build {what}", _WAYS_OUT) from None
    if not vetted.parent:
        raise RunpackError(f"{file} has no FROM line", "Check that it is a Dockerfile.")
    return vetted


@dataclass
class Vetted:
    context: Path
    given: Mapping[str, str]
    parent: str = ""
    lines: list[str] = field(default_factory=list)
    copied: list[Path] = field(default_factory=list)
    _early_args: dict[str, str] = field(default_factory=dict)  # from before FROM
    _args: set[str] = field(default_factory=set)
    _variables: set[str] = field(default_factory=set)
    _workdirs: set[str] = field(default_factory=set)
    _has_run: bool = False

    def take(self, keyword: str, rest: str) -> None:
        takers = {"FROM": self._from, "ARG": self._arg, "ENV": self._env, "RUN": self._run}
        takers |= {"COPY": self._copy, "WORKDIR": self._workdir}
        if keyword in _OF_NO_EFFECT or (keyword, rest) in (("USER", "root"), ("USER", "0")):
            return
        if keyword not in takers:
            raise _Unfaithful(keyword)
        if rest.startswith("--"):
            raise _Unfaithful(f"{keyword} {re.split('[= ]', rest)[0]}")
        if re.match(r'\[\s*"', rest):
            raise _Unfaithful(f"{keyword} with a JSON list")
        if "{{" in rest or re.search(r"""(?<!<)<<-?["']?[A-Za-z_]""", rest):
            raise _Unfaithful("a here-document, or a line with {{")
        takers[keyword](rest)

    def _from(self, rest: str) -> None:
        if self.parent:
            raise _Unfaithful("several stages")
        self.parent = string.Template(rest.partition(" ")[0]).safe_substitute(self._early_args)
        if "$" in self.parent or self.parent in ("", "scratch"):
            raise _Unfaithful(f"FROM {rest}")

    def _arg(self, rest: str) -> None:
        found = re.fullmatch(rf"([A-Za-z_]\w*)(?:=({_VALUE})?)?", rest)
        if not found or found[1] in self._variables:
            raise _Unfaithful("this ARG: write NAME=VALUE, with a name that no ENV has")
        name, default = found[1], found[2]
        known = self.given.get(name, self._early_args.get(name) if "=" not in rest else None)
        if not self.parent:
            template = string.Template((default or "").strip("\"'"))
            self._early_args[name] = known or template.safe_substitute(self._early_args)
        elif known is not None or "=" in rest:
            if known and not known.isprintable():
                raise _Unfaithful("an ARG whose value has several lines")
            self._args.add(name)
            self.lines.append(f"RUN {name}={(default or '') if known is None else shlex.quote(known)}")

    def _env(self, rest: str) -> None:
        if old_form := re.fullmatch(rf"(\w+)\s+({_VALUE})", rest):
            rest = f"{old_form[1]}={old_form[2]}"
        if not rest or _ASSIGNMENT.sub("", rest) or not _ASSIGNMENT.match(rest):
            raise _Unfaithful('this ENV: write NAME=VALUE or NAME="VALUE", with no backslash')
        on_this_line: set[str] = set()
        for name, value in _ASSIGNMENT.findall(rest):
            used = set() if value.startswith("'") else set(re.findall(r"\$\{?(\w+)", value))
            # The value is worked out again whenever a container starts, and by then these differ.
            if late := used & (((self._args | _SET_BY_A_SHELL) - self._variables) | on_this_line):
                raise _Unfaithful(f"an ENV that uses ${min(late)}")
            on_this_line.add(name)
            self.lines.append(f"ENV {name}={value}")
        self._variables |= on_this_line

    def _run(self, rest: str) -> None:
        # In a shell of its own, or its `cd` would outlast it and a failure before `&&` would go unnoticed.
        self.lines.append(f"RUN /bin/sh -c {shlex.quote(rest)}")
        self._has_run = True

    def _workdir(self, rest: str) -> None:
        if not (_PATH.fullmatch(rest) and rest.startswith("/")):
            raise _Unfaithful("a WORKDIR that is not a plain absolute path")
        self._workdirs.add(posixpath.normpath(rest))
        self.lines.append(f"WORKDIR {rest}")

    def _copy(self, rest: str) -> None:
        *sources, target = rest.split() or [""]
        if self._has_run:
            raise _Unfaithful("a COPY after a RUN")
        if not sources or not all(map(_PATH.fullmatch, (*sources, target))):
            raise _Unfaithful("a COPY with a wildcard, a variable or a quote")
        names_workdir = not target.endswith("/") and any(is_within(folder, target) for folder in self._workdirs)
        if not target.startswith("/") or names_workdir:
            raise _Unfaithful("a COPY relative to WORKDIR: give a full path, with / after a folder")
        if any(is_within(posixpath.normpath(target), folder) for folder in _PRIVATE_FOLDERS):
            raise _Unfaithful(f"a COPY to {target}, which Apptainer hides from RUN")
        for source in sources:
            self._copy_one(posixpath.normpath(f"/{source}").lstrip("/") or ".", target)

    def _copy_one(self, name: str, target: str) -> None:
        path = self.context / name
        if not path.exists():
            raise RunpackError(f"the Dockerfile copies {path}, which is missing", "Check it, or the image's context.")
        if path.is_dir() and (any(self.context.glob("*.dockerignore")) or any(map(Path.is_symlink, path.rglob("*")))):
            raise _Unfaithful("a COPY of a folder that has symlinks, or with a .dockerignore")
        self.copied.append(path)
        self.lines.append(f"COPY ./{name}/. {target.rstrip('/')}/" if path.is_dir() else f"COPY ./{name} {target}")


def _instructions(text: str) -> Iterator[Instruction]:
    """Parse a Dockerfile, joining continued lines and dropping comments as Docker does."""
    first, joined = 0, ""
    rows = [(number, row.rstrip()) for number, row in enumerate(text.split("\n"), 1)]
    yield from (Instruction(n, "an escape directive", "") for n, row in rows if re.match(r"#\s*escape\s*=\s*`", row))
    rows = [(number, row) for number, row in rows if row and not row.lstrip().startswith("#")]
    for number, row in rows:
        first = first if joined else number
        joined += row.removesuffix("\\")
        if joined.strip() and (not row.endswith("\\") or number == rows[-1][0]):
            keyword, *rest = joined.split(None, 1)
            yield Instruction(first, keyword.upper(), "".join(rest).strip())
            joined = ""


def _convert(dockerfile: Path) -> str:
    from spython.logger import bot
    from spython.main.parse.parsers import DockerParser
    from spython.main.parse.writers import SingularityWriter

    bot.level = 0  # it would look for the copied files in the current folder, and warn
    return str(SingularityWriter(DockerParser(str(dockerfile)).recipe).convert()) + "\n"
