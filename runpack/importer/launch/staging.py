"""Copies that the work depends on: data to the node's own disk, and results back from it. Each becomes a step."""

from __future__ import annotations

import posixpath
import re
import shlex

from runpack.base.regex import Regex
from runpack.importer.shell.machine import Shell
from runpack.importer.shell.state import Call

_COPIERS = frozenset("cp ln mv rsync sbcast tar unzip".split())
_OF_THE_NODE = Regex(r"(\$tmp|/tmp|/dev/shm)\b")


def is_wanted(shell: Shell, call: Call) -> bool:
    """A step cannot be piped, and must not fail. Copies that only tidy up after the work are left to the user."""
    program, *words = map(shell.symbols.shown, call.words)
    if posixpath.basename(program) not in _COPIERS or shell.in_pipeline or shell.is_piped_into or shell.may_fail:
        return False
    in_tmp = shell.symbols.shown(shell.state.folder).startswith("$tmp")
    is_before = not shell.trace.has_started and posixpath.basename(program) != "ln"
    return is_before or in_tmp or any(map(_OF_THE_NODE.match, words))


def commands(shell: Shell, call: Call) -> list[list[str]]:
    """The copy, after the `mkdir` that it may need."""
    program, words, filled = (
        posixpath.basename(shell.symbols.filled(call.words[0])),
        call.words[1:],
        shell.symbols.filled,
    )
    if program == "sbcast":
        program, words = "cp", ("-p", *words[-2:])
    elif program in ("rsync", "unzip"):
        shell.note(call.line, "todo", f"`{program}` is now a step. Check that the image has it.")
    places = filled(" ".join([*words, shell.state.folder]))
    named = [folder for folder in shell.trace.folders if filled(folder).rstrip("/") in places]
    folders = [shell.trace.folders.pop(folder)[1] for folder in named]
    return [["mkdir", "-p", *folders]] * bool(folders) + [_with_late_globs(shell, [program, *words])]


def _with_late_globs(shell: Shell, words: list[str]) -> list[str]:
    """`glob()` sees what there is before the run, so a shell has to match what the job has made."""
    script, paths = [], list[str]()
    for word in words:
        if parts := re.fullmatch(r"([^*]*/)?([\w.-]*\*[\w.*/-]*)", shell.symbols.pattern(word) or "", re.ASCII):
            paths.append(parts[1] or "./")
            script.append(f'"${{{len(paths)}}}"{parts[2]}')
        elif word.isascii() and "/" not in word:
            script.append(shlex.quote(word))
        else:
            paths.append(word)
            script.append(f'"${{{len(paths)}}}"')
    return ["sh", "-c", " ".join(script), "sh", *paths] if any(re.search(r'}"\S', w) for w in script) else words
