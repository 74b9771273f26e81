"""The difference between two bundles' code, as a patch that `git apply` takes."""

from __future__ import annotations

import difflib
import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import ExitStack
from tarfile import TarFile, TarInfo

from runpack.base.files import chunks
from runpack.bundle.bundle import Bundle
from runpack.bundle.code import CodeRoot

_MAX_TEXT = 2 << 20
_REGULAR = "100644"


def of_code(old: Bundle, new: Bundle) -> Iterator[tuple[str, str]]:
    """Each changed file's name and patch. Names start at the first code root; another root's begin with its name."""
    sides = [{root.name if index else "": root for index, root in enumerate(b.manifest.code)} for b in (old, new)]
    for folder in sides[0] | sides[1]:
        yield from _of_roots(f"{folder}/" if folder else "", (old, sides[0].get(folder)), (new, sides[1].get(folder)))
    loose = [{file.mount_points[0]: file.blob for file in bundle.manifest.files} for bundle in (old, new)]
    for path in loose[0] | loose[1]:
        if loose[0].get(path) != loose[1].get(path):
            before, after = (
                b.read(f[path].member) if path in f else None for b, f in zip((old, new), loose, strict=True)
            )
            yield path, of_file(path.lstrip("/"), before, after)


def of_file(name: str, old: bytes | None, new: bytes | None, modes: tuple[str, str] = (_REGULAR, _REGULAR)) -> str:
    """None stands for no file."""
    lines = [f"diff --git {_quoted('a/' + name)} {_quoted('b/' + name)}\n"]
    if old is None or new is None:
        lines.append(f"new file mode {modes[1]}\n" if old is None else f"deleted file mode {modes[0]}\n")
    elif modes[0] != modes[1]:
        lines.append(f"old mode {modes[0]}\nnew mode {modes[1]}\n")
    names = [
        "/dev/null" if content is None else _quoted(f"{side}/{name}") for side, content in (("a", old), ("b", new))
    ]
    if old != new and b"\0" in (old or b"") + (new or b""):
        return "".join([*lines, f"Binary files {names[0]} and {names[1]} differ\n"])
    before, after = ([os.fsdecode(line) for line in io.BytesIO(content or b"")] for content in (old, new))
    for line in difflib.unified_diff(before, after, names[0], names[1]):
        lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    return "".join(lines)


def _of_roots(folder: str, *sides: tuple[Bundle, CodeRoot | None]) -> Iterator[tuple[str, str]]:
    if len({root and root.tar.sha256 for _, root in sides}) == 1:
        return
    with ExitStack() as stack:
        files: list[dict[str, tuple[TarFile, TarInfo]]] = []
        for bundle, root in sides:
            tar = stack.enter_context(bundle.open_code(root)) if root and bundle.checked(root.tar.member) else None
            files.append({member.name: (tar, member) for member in tar if not member.isdir()} if tar else {})
        for name in sorted(files[0] | files[1]):
            (old, old_mode), (new, new_mode) = (_read(*side[name]) if name in side else (None, "") for side in files)
            if (old, old_mode) != (new, new_mode):
                yield folder + name, of_file(folder + name, old, new, (old_mode, new_mode))


def _read(tar: TarFile, member: TarInfo) -> tuple[bytes, str]:
    """The content and git's mode. A large file is represented by its hash, as a binary one."""
    if not member.isreg() or member.issparse() or not (stream := tar.extractfile(member)):
        return os.fsencode(member.linkname), "120000"
    mode = "100755" if member.mode & 0o100 else _REGULAR
    if member.size <= _MAX_TEXT:
        return stream.read(), mode
    digest = hashlib.sha256()
    for chunk in chunks(stream):
        digest.update(chunk)
    return b"\0" + digest.digest(), mode


def _quoted(name: str) -> str:
    if name.isprintable() and not set(name) & set(' "\\'):
        return name
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in os.fsencode(name)) + '"'
