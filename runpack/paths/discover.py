"""Finds the host paths that arguments, variables and config files name."""

from __future__ import annotations

import glob
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from runpack.base import hostpath
from runpack.base.regex import Regex
from runpack.paths.classify import files_of_prefix
from runpack.paths.filetypes import is_credential_file, is_small_config

_OPTION_NAME = Regex(r"[-+~]{0,2}[\w.-]+=")
# What follows a closing bracket continues an interpolation or a glob, as in ${root}/checkpoints, and is no path.
_PIECE = Regex(r"""([)\]}]?)([^\s,:;='"()\[\]{}<>|&]+)""")
_LIST = Regex(r"[,:\s]|^\[")
_URL = Regex(r"\w+://\S*")
_CONFIG_TEXT = Regex(r""""(?P<double>(?:[^"\\\n]|\\.)*)"(?P<key>\s*:)?|'(?P<single>[^'\n]*)'|#.*|(?P<bare>[^"'#\n]+)""")
_CONFIG_KEY = Regex(r"^(- +)*([\w.-]+(:(\s+|$)|\s*=\s*))?")
_INTERPOLATION = Regex(r"(?<![^/])[^/]*(\$\{|\0|\{\w*\}|%[sd(]).*", re.S)
_PATH_MAX = 4096


def in_words(words: Iterable[str], workdir: Path) -> Iterator[Path]:
    """Every path that the words might name. A relative one may well be an ordinary word."""
    for word in dict.fromkeys(words):
        value = word[name.end() :] if (name := _OPTION_NAME.match(word)) else word
        whole = _as_path(value, workdir)
        if not (whole and (os.path.lexists(whole) or _is_one_missing_path(value, whole))):
            yield from _pieces(value, workdir)
            continue
        yield whole
        is_cut = glob.has_magic(value) or _INTERPOLATION.search(value)  # then `whole` is only the start of it
        if is_cut and _LIST.search(value):
            yield from (path for path in _pieces(value, workdir) if os.path.lexists(path) or files_of_prefix(path))


def in_config(text: str, workdir: Path) -> Iterator[Path]:
    """The values of YAML, JSON, TOML and their like. No parser is needed, as a false find is a missing file."""
    values = (
        found["double"] or found["single"] or _CONFIG_KEY.sub("", (found["bare"] or "").strip())
        for found in _CONFIG_TEXT.finditer(text)
        if not found["key"]
    )
    # A value with spaces is one path or it is prose, unless it is a list.
    kept = (v for v in values if not re.search(r"[^,\s]\s", v) or v.startswith(("/", "../")) or _exists(v, workdir))
    return in_words(kept, workdir)


def read_config(path: Path) -> bytes | None:
    """The content of a small config file that holds no credentials."""
    is_readable = is_small_config(path) and os.access(path, os.R_OK) and not is_credential_file(path)
    return path.read_bytes() if is_readable else None


def through_configs(
    paths: Iterable[Path], workdir: Path, read: Callable[[Path], bytes | None] = read_config
) -> list[Path]:
    """The paths, and those that the config files among them name in turn."""
    found = dict.fromkeys(paths)
    waiting = deque(found)
    while waiting:
        path = waiting.popleft()
        if content := read(path):
            text = os.fsdecode(content)
            included = filter(is_small_config, in_config(text, path.parent))  # such as `base: base.yaml`
            new = [p for p in dict.fromkeys([*in_config(text, workdir), *included]) if p not in found]
            found.update(dict.fromkeys(new))
            waiting += new
    return list(found)


def fixed_part(pattern: str) -> str:
    """The folder in which a glob starts."""
    while glob.has_magic(pattern):
        pattern = os.path.dirname(pattern)
    return pattern


def _pieces(value: str, workdir: Path) -> Iterator[Path]:
    pieces = _PIECE.findall(_URL.sub(" ", value.replace("file://", " ")))
    return filter(None, (_as_path(piece, workdir) for bracket, piece in pieces if not bracket))


def _exists(text: str, workdir: Path) -> bool:
    return bool((path := _as_path(text, workdir)) and os.path.lexists(path))


def _as_path(text: str, workdir: Path) -> Path | None:
    text = _INTERPOLATION.sub("", text)
    if not text or text.startswith(("-", "//")) or len(os.fsencode(workdir / text)) >= _PATH_MAX or "\n" in text:
        return None
    if any(len(os.fsencode(part)) > 255 for part in text.split("/")):
        return None
    path = hostpath.absolute(text, workdir)
    return path if os.path.lexists(path) else hostpath.absolute(fixed_part(text), workdir)


def _is_one_missing_path(value: str, path: Path) -> bool:
    """`/scratch/my runs/new` is one path; `/data/a,/data/b` is two."""
    if not value.startswith(("/", "../")) or _URL.search(value):
        return False
    parent = next(folder for folder in path.parents if os.path.isdir(folder))
    return not re.search(r"[\s,:]/", str(path)[len(str(parent)) :])
