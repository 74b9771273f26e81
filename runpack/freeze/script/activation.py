"""Does to the build's variables what the script does to the job's: loads its modules and activates its environment."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from runpack.base import process
from runpack.base.report import Reporter
from runpack.freeze.image import variables
from runpack.freeze.image.environment import enter
from runpack.freeze.variables import is_secret
from runpack.importer.outline import CONDA_BASE, CONDAS, Outline
from runpack.paths.filetypes import is_environment
from runpack.recipe.launch_script import ModuleCall

_RUN_MODULE = 'for file in $1; do . "$file"; done >&2; module "${@:2}" >&2 && exec env -0'
_OF_THE_SHELL = ("_", "SHLVL", "PWD", "OLDPWD", "BASH_ENV")


@dataclass
class Activation:
    variables: dict[str, str]  # of a shell that has done all this
    module_calls: list[ModuleCall] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)  # all that were loaded at some time
    programs_of_modules: list[str] = field(default_factory=list)  # folders that a later call took off the search paths
    conda_programs: list[Path] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # by which the script knows the environment

    @property
    def conda_base(self) -> Path | None:
        bases = (program.parents[1] for program in self.conda_programs if is_environment(str(program.parents[1])))
        root = self.variables.get("MAMBA_ROOT_PREFIX") or Path.home() / "micromamba"
        return next(bases, Path(root) if self.conda_programs else None)


def activate(found: Outline, shell: Mapping[str, str], reporter: Reporter) -> Activation:
    done = Activation(dict(shell), modules=_entries(shell, "LOADEDMODULES"))
    for words in found.module_calls:
        # A module that the reading cannot name may be among those that the user has loaded.
        if not (found.has_unread_module and words[0] in ("purge", "reset")):
            _run_module(words, found, done, reporter)
    done.conda_programs = list(dict.fromkeys(_conda_programs(found, done.variables)))
    used = found.environments
    prefixes = {target: _prefix(target, done) for target in used if "\0" not in target}
    chosen = used[: found.before_first_command][-1:]
    if chosen and "\0" not in chosen[0] and not prefixes[chosen[0]]:  # perhaps that of another cluster's branch
        chosen = [target for target in used[: found.before_first_command] if prefixes.get(target)][-1:] or chosen
    if prefix := prefixes.get("".join(chosen)):
        done.names = [target for target, other in prefixes.items() if other == prefix and "/" not in target]
        enter(prefix, done.variables)
    elif chosen and "\0" not in chosen[0]:
        reporter.warn(f"the script activates {chosen[0]}, which is not here now. The active environment is frozen.")
    return done


def _run_module(words: list[str], found: Outline, done: Activation, reporter: Reporter) -> None:
    """With the site's own module command, which runs nothing of the script's."""
    before = done.variables
    set_ups = [] if any(name.startswith("BASH_FUNC_module") for name in before) else found.module_set_ups
    argv = ["bash", "-c", _RUN_MODULE, "module", " ".join(filter(os.path.isfile, set_ups)), *words]
    answer = process.run(argv, env=before, check=False, timeout=120)
    if answer.code or not answer.stdout:
        said = " ".join(answer.stderr.decode(errors="replace").split())[:200]
        reporter.warn(f"`module {' '.join(words)}` fails here, and the job stops if it gets there: {said}")
        return
    after = variables.parse(answer.text)
    changed = (name for name in sorted({*before, *after}) if before.get(name) != after.get(name))
    kept = (name for name in changed if _is_replayed(name, after.get(name) or before.get(name, "")))
    done.module_calls.append(ModuleCall(words=tuple(words), changes={n: [before.get(n), after.get(n)] for n in kept}))
    done.modules += [name for name in _entries(after, "LOADEDMODULES") if name not in done.modules]
    if done.module_calls[:-1] or words[0] not in ("purge", "reset"):
        for name in ("PATH", "LD_LIBRARY_PATH"):
            done.programs_of_modules += [path for path in _entries(before, name) if path not in _entries(after, name)]
    done.variables = after


def _is_replayed(name: str, value: str) -> bool:
    """Not a module system's own books, which only its real commands read."""
    is_books = name.startswith(("_", "LMOD_", "MODULES_")) or name in _OF_THE_SHELL
    return name.isidentifier() and name.isascii() and not is_books and not is_secret(name, value)


def _conda_programs(found: Outline, shell: Mapping[str, str]) -> Iterator[Path]:
    """None for a script that has nothing to do with conda, unless what it sources may."""
    if not (found.conda_programs or found.sourced):
        return
    of_shell = [shell.get("CONDA_EXE", ""), shell.get("MAMBA_EXE", ""), *CONDAS]
    for name in (*found.conda_programs, *of_shell):
        if "\0" not in name and (program := shutil.which(name, path=shell.get("PATH"))):
            yield Path(os.path.abspath(program))


def _prefix(target: str, done: Activation) -> Path | None:
    """Where conda would look for a name, without running it."""
    shell, home, base = done.variables, Path.home(), done.conda_base
    if "/" in target:
        places = [Path(target.replace(CONDA_BASE, str(base)))]
    elif target == "base":
        places = [base] if base else []
    else:
        folders = [*_entries(shell, "CONDA_ENVS_PATH"), *_entries(shell, "CONDA_ENVS_DIRS")]
        folders += [*([base / "envs"] if base else []), home / ".conda/envs"]  # type: ignore[list-item]
        listed = home / ".conda/environments.txt"
        known = map(Path, os.fsdecode(listed.read_bytes()).splitlines() if listed.is_file() else ())
        places = [*(Path(folder, target) for folder in folders), *(path for path in known if path.name == target)]
    return next((place for place in places if is_environment(str(place))), None)


def _entries(shell: Mapping[str, str], name: str) -> list[str]:
    return list(filter(None, shell.get(name, "").split(":")))
