"""Finds what must be frozen for a script that real bash will run: its environment, modules, code and images.

Nothing rests on this being complete. What it overlooks, the job finds, and then stops or says so.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from runpack.agent.batch import conda, guests, modules
from runpack.base.errors import RunpackError
from runpack.base.regex import Regex
from runpack.importer import texts
from runpack.importer.launch import starters
from runpack.importer.remarks import BadSyntax, Refusal
from runpack.importer.script import MAX_WORK
from runpack.importer.shell import builtins, parser, tree
from runpack.importer.shell.machine import Shell
from runpack.importer.shell.state import Call, Doubt, Jump, State, Status
from runpack.importer.shell.symbols import MARK, Symbols
from runpack.paths.filetypes import is_environment
from runpack.recipe.command import PYTHON

CONDAS = ("conda", "mamba", "micromamba")
CONDA_BASE = "\1base"  # stands for `$(conda info --base)` where the shell has no conda yet
_SETS_UP_MODULES = Regex(r".*/(init/(bash|sh|profile)|profile\.d/[\w.-]*(modules?|lmod)[\w.-]*\.sh)")
_SETS_UP_CONDA = Regex(r"(.*)/etc/profile\.d/(conda|mamba|micromamba)\.sh")
_LAUNCHERS = ("torchrun", "accelerate", "deepspeed", "mpirun", "mpiexec")
_DIFFERS_IN_A_JOB = Regex(r"SLURMD?_\w+|S?RANDOM|HOSTNAME|SECONDS|TMPDIR|\w+_VISIBLE_DEVICES|BASHPID|\$")


@dataclass(frozen=True)
class Command:
    """A program that the script starts. A NUL stands for each part that only the job will know."""

    words: tuple[str, ...]
    folder: str
    variables: Mapping[str, str]


@dataclass
class Outline:
    environments: list[str] = field(default_factory=list)  # paths, and conda's names, in the order of their use
    before_first_command: int | None = None  # how many of them came before it
    module_calls: list[list[str]] = field(default_factory=list)
    has_unread_module: bool = False
    module_set_ups: list[str] = field(default_factory=list)
    conda_programs: list[str] = field(default_factory=list)
    sourced: dict[str, str] = field(default_factory=dict)  # files, with their texts; also the scripts that it starts
    commands: list[Command] = field(default_factory=list)
    uv_run: Command | None = None  # the first
    images: list[str] = field(default_factory=list)
    written: set[str] = field(default_factory=set)


def outline(text: str, arguments: Sequence[str], folder: str, variables: Mapping[str, str]) -> Outline:
    """As far as the script can be followed from `folder`, with these variables."""
    symbols = Symbols()
    host = _Host(variables, symbols.unknown(0, "what only the job knows"))
    state = State("slurm_script", tuple(arguments), folder, exported=dict.fromkeys(("PATH", "PYTHONPATH"), 0))
    state.variables.update({name: variables.get(name) for name in state.exported})
    shell = Shell(state, host, symbols, MAX_WORK)
    with contextlib.suppress(Refusal, BadSyntax, Jump, RecursionError):
        if not MARK.search("".join([text, *arguments])):
            shell.run(parser.parse(text + "\n")[0])
    host.found.written = {_text(shell, builtins.whole_path(shell, path)) for path in shell.trace.files}
    return host.found


class _Host:
    """This machine as the world around the shell. Both sides of a test that it cannot decide count."""

    def __init__(self, variables: Mapping[str, str], unknown: str) -> None:
        self.found, self._variables, self._is_in_image = Outline(), variables, False
        self._unknown = unknown
        self._links: dict[str, str] = {}  # those that the script makes, with their targets

    def inherited(self, name: str, line: int) -> str | None:
        if name not in self._variables and _DIFFERS_IN_A_JOB.fullmatch(name):
            return self._unknown
        return value if (value := self._variables.get(name)) is None or not MARK.search(value) else self._unknown

    def assigned(self, name: str, value: str, line: int) -> str:
        return value

    def output_of(self, shell: Shell, substitution: tree.Substitution) -> str:
        words = re.sub(r"""["'`()]|^\$""", "", substitution.source).split()
        if words and posixpath.basename(words[0]) in CONDAS:
            program = re.sub(r"\$\{?(\w+)\}?", lambda name: shell.element(name[1], "0", 0) or "", words[0])
            self.found.conda_programs.append(os.path.expanduser(_text(shell, program)))
            return CONDA_BASE if "--base" in words else ""
        with contextlib.suppress(Refusal, BadSyntax), shell.having(is_substituting=False, output=None):
            shell.in_child(shell.state.copy(), lambda: shell.run(substitution.body))
        return self._unknown

    def listing(self, shell: Shell, path: str, line: int) -> str | None:
        return _read(_path(shell, path))

    def has_script(self, shell: Shell, path: str) -> bool:
        return os.path.exists(_path(shell, path))

    def matches(self, shell: Shell, word: str, line: int) -> list[str]:
        return [word]

    def run(self, shell: Shell, call: Call) -> Status:
        shell.print(self._unknown)
        words = list(call.words)
        known = [_text(shell, word) for word in words]
        program = posixpath.basename(known[0])
        if program in CONDAS:
            return self._conda(shell, call, known)
        if program == "ln" and len(words) > 2:
            self._links[_path(shell, words[-1])] = _path(shell, words[-2])
        if known[:2] == ["uv", "run"]:
            self._uv_run(Command(tuple(known), _text(shell, shell.state.folder), {}))
        if length := starters.wrapper_length(shell, call):
            return self._inner(shell, call, words[length:])
        if program == "srun":
            del words[0]
            options = starters.take_srun_options(shell, words, call.line)
            return self._inner(shell, call, words, options.get("chdir"))
        if program in ("singularity", "apptainer"):
            return self._contained(shell, call)
        if program in ("module", "ml"):
            self._module(modules.spelled_out(known[program == "module" :]))
        elif program in ("source", ".") and words[1:]:
            return self._source(shell, call, known)
        elif not self._follows_script(shell, call, known):
            self._note(shell, known)
        return Doubt(call.line, presumed=0) if shell.is_testing else 0

    def _inner(self, shell: Shell, call: Call, words: list[str], folder: str | None = None) -> Status:
        def start() -> Status:
            while words and re.match(r"\w+=", words[0]):
                name, _, value = words.pop(0).partition("=")
                shell.state.variables[name], shell.state.exported[name] = value, call.line
            builtins.change_folder(shell, folder or ".")
            return shell.call(replace(call, words=tuple(words))) if words else 0

        return shell.in_child(shell.state.copy(), start)

    def _contained(self, shell: Shell, call: Call) -> Status:
        words = list(call.words[1:])
        verb, _ = guests.take_verb(words)
        if verb not in ("exec", "run") or not words:
            return 0
        image = _text(shell, words[0])
        self.found.images.append(image if "://" in image else _path(shell, words[0]))
        was_in_image, self._is_in_image = self._is_in_image, True
        try:
            return self._inner(shell, call, words[1:])
        finally:
            self._is_in_image = was_in_image

    def _conda(self, shell: Shell, call: Call, known: list[str]) -> Status:
        self.found.conda_programs.append(known[0])
        rest = known[2:]
        options = dict(conda.DIALECT.take(rest))
        named = options.get("name") or options.get("prefix")
        if known[1:2] == ["activate"] or (known[1:2] == ["run"] and named):
            target = named or "".join(rest[:1]) or "base"
            path = self._links.get(_path(shell, target), _path(shell, target))
            self._activate(path if "/" in target or is_environment(path) else target)
        return self._inner(shell, call, list(call.words[-len(rest) :])) if known[1:2] == ["run"] and rest else 0

    def _uv_run(self, command: Command) -> None:
        self._activate(f"{command.folder}/.venv")
        if not (self.found.uv_run or self._is_in_image or "\0" in command.folder):
            self.found.uv_run = command

    def _module(self, words: list[str]) -> None:
        if "\0" in "".join(words):
            self.found.has_unread_module = True
        elif words[0] in modules.CHANGING and not self._is_in_image and words not in self.found.module_calls:
            self.found.module_calls.append(words)

    def _source(self, shell: Shell, call: Call, known: list[str]) -> Status:
        path = known[1] if known[1].startswith(CONDA_BASE) else _path(shell, call.words[1])
        prefix = path.removesuffix("/bin/activate")
        if posixpath.basename(path) == "activate":
            is_conda = known[1] == "activate" or prefix == CONDA_BASE or os.path.isdir(f"{prefix}/conda-meta")
            if is_conda:
                self.found.conda_programs.append("conda" if known[1] == "activate" else f"{prefix}/bin/conda")
            target = "".join(known[2:3]) if is_conda else ""
            self._activate(_path(shell, target) if "/" in target else target or prefix.replace(CONDA_BASE, "base"))
        elif set_up := _SETS_UP_CONDA.fullmatch(path):
            self.found.conda_programs.append(f"{set_up[1]}/bin/conda")
        elif _SETS_UP_MODULES.fullmatch(path):
            self.found.module_set_ups.append(path)
        elif not self._is_in_image and (text := self._script_at(shell, call.words[1])):
            with contextlib.suppress(BadSyntax):
                return builtins.source(shell, text, call)
        return 0

    def _follows_script(self, shell: Shell, call: Call, known: list[str]) -> bool:
        """Goes into `bash -c TEXT` and into a shell script."""
        words, flags = list(call.words), list[str]()
        if posixpath.basename(known[0]) in ("bash", "sh", "zsh"):
            del words[0]
            flags = builtins.take_flags(words)
        if any(re.fullmatch(r"-\w*c\w*", flag) for flag in flags) and words:
            text, words = words[0], words[1:] or ["bash"]
        elif not words:
            text, words = call.stdin or "", ["bash"]
        elif len(words) < len(known) or re.match(r"#!.*\b(ba|z)?sh\b", _read(_path(shell, words[0])) or ""):
            text = self._script_at(shell, words[0]) or ""
            self._note(shell, known, is_launch=False)
        else:
            return False
        with contextlib.suppress(BadSyntax):
            shell.in_child(shell.state.of_new_shell(words), lambda: builtins.interpret(shell, text, call.line))
        return True

    def _script_at(self, shell: Shell, named: str) -> str | None:
        if written := shell.trace.files.get(named):
            return written.text
        if text := _read(path := _path(shell, named)):
            self.found.sourced[path] = text
        return text

    def _note(self, shell: Shell, known: list[str], is_launch: bool = True) -> None:
        is_python = bool(PYTHON.fullmatch(known[0])) or posixpath.basename(known[0]) in _LAUNCHERS
        if is_launch and not (is_python or "/" in known[0] or any(word.endswith(".py") for word in known)):
            return
        variables = {name: _text(shell, value) for name, value in shell.state.environment().items()}
        if is_python and not self._is_in_image:
            added = [entry for entry in variables.get("PATH", "").split(":") if entry not in self._path_at_start]
            for folder in [posixpath.dirname(_path(shell, known[0]))] if "/" in known[0] else added[::-1]:
                self._activate(posixpath.dirname(folder.rstrip("/")), if_it_exists=True)
            if self.found.before_first_command is None and self.found.environments:
                self.found.before_first_command = len(self.found.environments)
        self.found.commands.append(Command(tuple(known), _text(shell, shell.state.folder), variables))

    @property
    def _path_at_start(self) -> list[str]:
        return self._variables.get("PATH", "").split(":")

    def _activate(self, target: str, if_it_exists: bool = False) -> None:
        if not self._is_in_image and (not if_it_exists or is_environment(target)):
            self.found.environments.append(target)


def _text(shell: Shell, word: str) -> str:
    return MARK.sub("\0", shell.symbols.filled(word))


def _path(shell: Shell, word: str) -> str:
    return posixpath.normpath(posixpath.join(_text(shell, shell.state.folder), _text(shell, word)))


def _read(path: str) -> str | None:
    with contextlib.suppress(RunpackError, OSError, ValueError):
        return texts.read_text(Path(path))
    return None
