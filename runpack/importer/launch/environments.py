"""The Python environment that a script activates. The user has to activate it before `build`."""

from __future__ import annotations

import posixpath

from runpack.base.regex import Regex
from runpack.importer.shell.builtins import whole_path
from runpack.importer.shell.machine import Shell

ACTIVATION = Regex(r"(.*/)?(activate|conda\.sh|mamba\.sh)")
_HOLDS_PYTHON = Regex(r"((conda|mamba|miniforge|mambaforge|venv)\d*|envs/[^/]+)/(conda)?bin/?$")
_ACTIVATE = "Activate this environment before `runpack build`, which freezes it: "


def handle(shell: Shell, words: list[str], line: int, in_container: bool) -> None:
    is_sourced = words[0] in ("source", ".")
    if {"freeze", "list", "info", "show", "deactivate", "init", "check", "config", "version", "--version"} & set(words):
        shell.note(line, "dropped", posixpath.basename(words[0]))
    elif is_sourced and words[-1].endswith(".sh"):
        shell.note(line, "dropped", "conda's shell set-up")
    elif not is_sourced and not {"activate", "workon", "shell"} & set(map(posixpath.basename, words[:3])):
        shell.note(line, "todo", "Packages are installed here. Install them before `runpack build`.")
    elif in_container:
        _activate_by_variables(shell, words[-1], line)
    else:
        note_activation(shell, shell.symbols.shown(words[-1]), line)
        put_ahead_on_path(shell, line)


def _activate_by_variables(shell: Shell, target: str, line: int) -> None:
    """For an environment that `image.activate` cannot reach, such as one of the host's."""
    shown, is_venv = shell.symbols.shown(target), target.endswith("bin/activate")
    if is_venv or ("/" in target and not target.endswith("/activate")):
        folder = posixpath.normpath(whole_path(shell, target.removesuffix("bin/activate")))
    else:
        folder = shell.symbols.unknown(line, f"the folder of the environment {shown}, in the container", "environment")
    path = shell.element("PATH", "0", line) or ""
    for name, value in {"VIRTUAL_ENV" if is_venv else "CONDA_PREFIX": folder, "PATH": f"{folder}/bin:{path}"}.items():
        shell.state.variables[name], shell.state.exported[name] = value, line
    shell.note(line, "todo", f"{shown} is only put on env.PATH. If it lies on the host, it is mounted and not frozen.")


def put_ahead_on_path(shell: Shell, line: int) -> None:
    """Activation hides what the script has put on PATH so far, whereas a recipe's PATH hides the environment."""
    if not isinstance(path := shell.state.variables.get("PATH"), str):
        return
    kept = [folder for folder in path.split(":") if not _HOLDS_PYTHON.search(shell.symbols.filled(folder))]
    shell.state.variables["PATH"] = ":".join(kept)
    if all(shell.symbols.shown(folder) == "$PATH" for folder in kept):
        del shell.state.variables["PATH"]
    else:
        shell.note(
            line, "todo", "env.PATH now comes before this environment. Check that it hides none of its programs."
        )


def take_from_path(shell: Shell) -> None:
    """Putting an environment's bin folder on PATH is a way to activate it."""
    folders = shell.symbols.shown(shell.state.environment().get("PATH", "")).partition("$PATH")[0].split(":")
    if folder := next(filter(_HOLDS_PYTHON.search, folders), None):
        line = shell.state.exported["PATH"]
        note_activation(shell, posixpath.dirname(folder.rstrip("/")), line)
        put_ahead_on_path(shell, line)


def note_activation(shell: Shell, name: str, line: int) -> None:
    advice = _ACTIVATE + name
    if not shell.trace.has_started:  # the last one counts
        shell.trace.notes -= {
            note for note in shell.trace.notes if note.text.startswith(_ACTIVATE) and note.line < line
        }
    elif not any(note.text.startswith(advice) for note in shell.trace.notes):
        shell.note(line, "required", f"The script changes to the environment {name}, but steps share one.")
    shell.note(line, "todo", advice)
