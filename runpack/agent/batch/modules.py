"""Stands in for Lmod and Environment Modules: each command does what it did at the build."""

from __future__ import annotations

import re
import shlex
import sys
from typing import Mapping, Sequence

from .container import Container
from .spec import ModuleCall, ScriptSpec

LOADING = ("load", "add", "try-load", "try-add", "swap", "switch", "sw", "restore", "r")
CHANGING = (*LOADING, "unload", "rm", "del", "purge", "reset", "use", "unuse", "reload", "update")
_ASKING = "list li avail av spider show display whatis help keyword overview is-loaded is-avail save".split()


def spelled_out(words: Sequence[str]) -> list[str]:
    """The words after `module`, for those after `ml` too. Options only change what is printed."""
    names = [word for word in words if not word.startswith("--") and word not in ("-q", "-s", "-t", "-v", "-f")]
    if names[:1] != ["ml"]:
        return names or ["list"]
    return names[1:] if names[1:2] and names[1] in (*CHANGING, *_ASKING) else ["load", *names[1:]]


def main(words: list[str], env: dict[str, str]) -> int:
    """Prints commands for the shell, which the first word names."""
    spec, (verb, *names) = ScriptSpec.read(), spelled_out(words[1:])
    call = next((call for call in spec.module_calls if call.words == [verb, *names]), None)
    lacking = [name for name in names if not any(f"{module}/".startswith(f"{name}/") for module in spec.modules)]
    if call:
        for name, value in _applied(call.changes, env).items():
            print(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
    elif verb in LOADING and lacking and (verb not in LOADING[4:7] or names[-1] in lacking):
        Container.find().stop(
            f"the script asks for the module {lacking[-1]}, which is not frozen. To freeze it, write its name out in "
            f"the script, or load it before you submit: module load {shlex.quote(lacking[-1])}",
            "other_environment",
        )
    elif verb in ("is-loaded", "is-avail") and lacking:
        print("false")
    elif verb in ("list", "li", "avail", "av") or (verb, names) == ("load", []):
        print(*filter(None, env.get("LOADEDMODULES", "").split(":")), sep="\n", file=sys.stderr)
    return 0


def undo(calls: Sequence[ModuleCall], env: dict[str, str]) -> None:
    """The image's variables are those after the last call, and the script starts before the first."""
    for call in reversed(calls):
        for name, value in _applied({name: values[::-1] for name, values in call.changes.items()}, env).items():
            env.pop(name, None)
            env.update({} if value is None else {name: value})


def _applied(changes: Mapping[str, Sequence[str | None]], env: Mapping[str, str]) -> dict[str, str | None]:
    return {name: _changed(name, env.get(name), *values) for name, values in changes.items()}


def _changed(name: str, now: str | None, old: str | None, new: str | None) -> str | None:
    """In a search path, the same entries are added and removed, whatever else the script has put there."""
    if now == old or not re.search("PATH$|PREFIXES$|_DIRS$|^LOADEDMODULES$", name):
        return new
    before, after, present = (list(filter(None, (text or "").split(":"))) for text in (old, new, now))
    first_kept = next((place for place, entry in enumerate(after) if entry in before), len(after))
    added = [entry for entry in after if entry not in before]
    kept = [entry for entry in present if entry not in added and (entry in after or entry not in before)]
    return ":".join([*added[:first_kept], *kept, *added[first_kept:]]) or None
