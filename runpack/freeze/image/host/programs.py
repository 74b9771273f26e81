"""Finds the programs that a project's code names, and those that they start in turn."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from runpack.base.regex import Regex
from runpack.freeze.image.host import distribution, walk
from runpack.freeze.image.host.shell import Shell

_OF_THE_HOST = ("runpack", "apptainer", "singularity", "run-singularity")
_IN_A_WORD = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.+-")
_SPLITS_WORDS = bytes(byte if byte in _IN_A_WORD else ord(" ") for byte in range(256))
_BY_PATH = Regex(rb"(?<![\w.})/-])/(?:[\w.+-]+/)+bin/[\w.+-]+")
# What comes before and after a command in a string, a shell script or a config. A variable's name has neither.
_STARTS_ANOTHER = (
    rb"\b(?:exec|srun|time|timeout|env|xargs|nice|nohup|stdbuf|taskset|if|then|else|do|which)(?:\s+[-\d$]\S*)*"
)
_BEFORE = Regex(rb"""(?:^|["'`|;&]|\$\(|/bin/|(?:%s|\b[A-Z_]+=\S+)\s)\s*$""" % _STARTS_ANOTHER)
_AFTER = Regex(rb"""["'`;)]|[ \t]*$|[ \t]+[^=\s]""", re.MULTILINE)
_COMMENT = Regex(rb"^\s*#|\s#\s")
_AN_OPTION = Regex(rb" --?[A-Za-z]")
_LONGEST_WRAPPER = 1 << 16


class Programs:
    def __init__(self, shell: Shell, large_trees: Sequence[str], is_frozen: Callable[[str], bool]) -> None:
        """`is_frozen` says which real paths the image has in any case."""
        self._is_frozen = is_frozen
        self._on_path = _by_name([*shell.paths("PATH"), *distribution.PATH])
        self._in_homes = _by_name([f"{home}/bin" for home in shell.homes().values()])
        self._in_trees = _by_name([f"{tree}/bin" for tree in large_trees])
        self._reached: dict[str, list[str]] = {}

    def find(self, name: str) -> str | None:
        """The program that the shell would start."""
        return self._on_path.get(name) or self._in_homes.get(name)

    def named_in(self, texts: Iterable[bytes]) -> dict[str, str]:
        """What the image lacks of the programs that `texts` name: each path, with the name that led to it."""
        waiting = {os.fsencode(name) for name in (*self._on_path, *self._in_homes)}
        found: dict[str, str] = {}
        for text in texts:
            for word in sorted(waiting.intersection(text.translate(_SPLITS_WORDS).split())):
                paths = self.reached_by(name := os.fsdecode(word))
                if not paths or _is_a_command(word, text):
                    waiting.remove(word)
                    found = dict.fromkeys(paths, name) | found
            for program in _programs_by_path(text):
                found = dict.fromkeys(self.reached_from(program), program) | found
        return dict(sorted(found.items()))

    def reached_by(self, name: str) -> list[str]:
        """What the image lacks of the program `name`, and of all that it starts."""
        program = self._on_path.get(name)
        if program and self._is_frozen(os.path.realpath(program)) and not distribution.is_system(program):
            return []
        # A small program of the system, such as Rscript, may start its namesake in a large tree.
        is_plain = program and distribution.is_public(real := os.path.realpath(program)) and self._is_frozen(real)
        programs = (program, self._in_homes.get(name), self._in_trees.get(name) if is_plain else None)
        return [path for program in programs if program for path in self.reached_from(program)]

    def reached_from(self, program: str) -> list[str]:
        if program not in self._reached:
            real = os.path.realpath(program)
            self._reached[program] = reached = [] if self._is_frozen(real) else [program]
            script = _commands_in(real)
            for word in sorted(set(script.translate(_SPLITS_WORDS).split())):
                if self.find(name := os.fsdecode(word)) and _is_a_command(word, script):
                    reached += [path for path in self.reached_by(name) if path not in reached]
            for other in _programs_by_path(script):
                reached += [path for path in self.reached_from(other) if path not in reached]
        return self._reached[program]


def serves_the_host(folder: str) -> bool:
    """Whether it is the `bin` of Slurm, of the container runtime or of runpack alone, which a job has no use for."""
    if folder in distribution.PATH or not walk.can_list(folder):
        return False
    names = os.listdir(folder)
    own = [name for name in names if is_for_the_host(f"{folder}/{name}")]
    helpers = ("libexec/apptainer", "libexec/singularity", "lib/slurm", "lib64/slurm")
    return bool(own) and (own == names or any(os.path.isdir(f"{folder}/../{name}") for name in helpers))


def is_for_the_host(program: str) -> bool:
    return os.path.basename(program) in _OF_THE_HOST or distribution.belongs_to_the_node(program)


def _by_name(folders: Sequence[str]) -> dict[str, str]:
    listed = (folder for folder in reversed(folders) if walk.can_list(folder))
    paths = {name: f"{folder}/{name}" for folder in listed for name in os.listdir(folder)}
    return {name: path for name, path in paths.items() if not is_for_the_host(path)}


def _is_a_command(word: bytes, text: bytes) -> bool:
    start = -1
    while (start := text.find(word, start + 1)) >= 0:
        before, end = text[max(text.rfind(b"\n", 0, start) + 1, start - 200) : start], start + len(word)
        if _COMMENT.search(before) or (before and before[-1] in _IN_A_WORD):
            continue
        if _AN_OPTION.match(text, end) or (_AFTER.match(text, end) and _BEFORE.search(before)):
            return True
    return False


def _programs_by_path(text: bytes) -> Iterator[str]:
    lines = (line for line in text.splitlines() if b"/bin/" in line) if b"/bin/" in text else ()
    paths = {path for line in lines if not line.lstrip().startswith(b"#") for path in _BY_PATH.findall(line)}
    for path in map(os.fsdecode, sorted(paths)):
        if os.path.isfile(path) and os.access(path, os.R_OK | os.X_OK) and not is_for_the_host(path):
            yield os.path.normpath(path)


def _commands_in(path: str) -> bytes:
    """A script's interpreter, and a shell script's text."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""
    with open(path, "rb") as file:
        first = file.readline(200)
        if re.match(rb"#!.*\b(ba|da|k|z)?sh\b", first):
            return first[2:] + file.read(_LONGEST_WRAPPER)
        return first[2:] if first.startswith(b"#!") else b""
