"""Which files of the project a script is followed into. The user is told of each."""

from __future__ import annotations

from collections.abc import Callable

from runpack.base.regex import Regex
from runpack.importer import texts
from runpack.importer.launch.environments import ACTIVATION
from runpack.importer.remarks import BadSyntax
from runpack.importer.shell import parser
from runpack.importer.shell.builtins import whole_path
from runpack.importer.shell.machine import Shell

_NEEDS_THE_HOST = Regex(r"(?m)^[^#\n]*\b(srun|mpirun|module load|activate|singularity|apptainer)\b")


def has_script(shell: Shell, path: str) -> bool:
    return shell.symbols.filled(path).endswith((".sh", ".env")) and bool(_text(shell, path))


def sourced(shell: Shell, path: str, line: int) -> str | None:
    return None if ACTIVATION.fullmatch(shell.symbols.filled(path)) else _read(shell, path, line, _is_bash)


def started(shell: Shell, path: str, line: int) -> str | None:
    """Only a shell script that cannot run in an image as it is."""
    if not shell.symbols.filled(path).endswith(".sh"):
        return None
    return _read(shell, path, line, lambda text: bool(_NEEDS_THE_HOST.search(text)) and _is_bash(text))


def listing(shell: Shell, path: str, line: int) -> str | None:
    """A file of one line is rather a key or a state than a list of settings."""
    return None if shell.trace.has_started else _read(shell, path, line, lambda text: "\n" in text.strip())


def matches(shell: Shell, word: str, line: int) -> list[str]:
    pattern = shell.symbols.pattern(word) or ""
    known, folder = shell.symbols.known(pattern), shell.symbols.known(shell.state.folder)
    if not known or not folder or shell.trace.has_started or not (found := texts.matches(known, folder)):
        return [word]
    _take(shell, pattern, line)
    return found


def _read(shell: Shell, path: str, line: int, fits: Callable[[str], bool]) -> str | None:
    text = _text(shell, path)
    if not text or not fits(text):
        return None
    _take(shell, path, line)
    return text


def _text(shell: Shell, path: str) -> str | None:
    whole = shell.symbols.known(whole_path(shell, path))
    text = texts.of_the_project(whole) if whole else None
    shell.spend(shell.line, len(text or "") // 10)
    return text


def _take(shell: Shell, path: str, line: int) -> None:
    shell.symbols.pin(path, line)
    shell.note(line, "todo", f"{shell.symbols.shown(path)} was read on import. If it changes, import again.")


def _is_bash(text: str) -> bool:
    try:
        return bool(parser.parse(text + "\n"))
    except BadSyntax:
        return False
