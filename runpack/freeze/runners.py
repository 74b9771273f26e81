"""Commands that begin with a runner, such as `uv run`, which readies an environment and starts the rest in it.

The runner does its work once, at the build. What it set up is frozen, and the job starts only the rest.
"""

from __future__ import annotations

import json
import os
import posixpath
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from runpack.base import process
from runpack.base.errors import RunpackError
from runpack.base.regex import Regex
from runpack.base.report import Reporter
from runpack.freeze import variables
from runpack.freeze.image import environment
from runpack.freeze.image.variables import parse
from runpack.recipe.draft import Draft
from runpack.recipe.template import literal

_RUNNERS = ("uv", "pixi", "poetry", "pdm", "pipenv", "conda", "mamba", "micromamba")
# As a help text shows one: `-p, --python <PYTHON>`, `-n NAME, --name NAME` or `--project=PROJECT`.
_OPTION_WITH_VALUE = Regex(r"^\s+(?:(-\w)(?: \S+)?,\s+)?(--[\w-]+)[ =](?:<|[A-Z_]{2,}\b)", re.MULTILINE)
_OF_THE_RUNNER = Regex(r"(PIXI|POETRY|PDM|PIPENV)_\w+|UV|INIT_CWD")
_MARK = "runpack-probe"
_PROBE = ("sh", "-c", f'printf "\\0{_MARK}\\0%s\\0" "$(pwd -P)"; exec env -0')
_INLINE_METADATA = Regex(rb"^# /// script\s*$", re.MULTILINE)
_PLAIN_TASK = Regex(r"[^|&;<>$`*?(){}\n]+")


@dataclass(frozen=True)
class RunnerLine:
    runner: tuple[str, ...]  # with its options; empty if the command has none
    command: tuple[str, ...]

    def leave_out(self, reporter: Reporter) -> None:
        """For an environment that is frozen already, in which the runner has nothing to do."""
        if option := next((word for word in self.runner if word.partition("=")[0] == "--env-file"), None):
            raise RunpackError(
                f"{option} would not be read, since the environment is frozen already, with its variables",
                "Leave it out. To change a variable, use --env NAME=VALUE.",
            )
        if self.runner[2:]:
            reporter.note(f"`{self}` changes nothing, since the environment is frozen already.")

    def __str__(self) -> str:
        return shlex.join(self.runner)


def split(words: Sequence[str], workdir: Path) -> RunnerLine:
    """Take the runner off a command. Its own help says which of its options have a value."""
    if not (words[1:2] and words[1] == "run" and (name := posixpath.basename(words[0])) in _RUNNERS):
        return RunnerLine((), tuple(words))
    runner, rest = list(words[:2]), list(words[2:])
    with_value = _options_with_value(runner, workdir) if rest and rest[0].startswith("-") else set()
    while rest and rest[0].startswith("-"):
        option = rest.pop(0)
        if name == "uv" and option in ("-m", "--module"):
            rest[:0] = ["python", "-m"]
        elif option == "--":
            break
        else:
            runner += [option, *([rest.pop(0)] if option in with_value and rest else [])]
    if not rest:
        raise RunpackError(f"{shlex.join(runner)} has no command to run", "Add one, such as python train.py.")
    if name == "pixi" and shutil.which(runner[0]):
        rest[:1] = _pixi_task(runner, rest[0], workdir)
    return RunnerLine(tuple(runner), tuple(rest))


@contextmanager
def entered(draft: Draft, reporter: Reporter) -> Iterator[Draft]:
    """The draft without its runners. Within the block, this process has the environment active that is to be frozen."""
    written = draft.written
    # Another image may have the runner, and its environment too.
    if written.script or written.image.source != "host" or not draft.workdir.is_dir():
        yield draft
        return
    draft, lines = without_runners(draft)
    shells = [_probe(line, draft.workdir, reporter) for line in {line.runner: line for line in lines}.values()]
    if len({(shell.get("VIRTUAL_ENV"), shell.get("CONDA_PREFIX")) for shell in shells}) > 1:
        raise RunpackError(
            f"the steps use different environments ({'; '.join(dict.fromkeys(map(str, lines)))}), and a run has one",
            "Make them separate runs, and chain those with --after and --from.",
        )
    if shells:
        draft = _with_variables(draft, {name: value for shell in shells for name, value in shell.items()})
    with environment.with_variables(shells[0] if shells else environment.shell_for(draft.workdir)):
        yield draft


def sync(words: Sequence[str], workdir: Path, reporter: Reporter) -> None:
    """Have the runner of a command install what it would."""
    line = split(words, workdir)
    if "\0" not in "".join((*line.runner, line.command[0])):  # which stands for what only the job will know
        _probe(line, workdir, reporter)


def without_runners(draft: Draft) -> tuple[Draft, list[RunnerLine]]:
    """With the lines that had one."""
    written = draft.written
    lines = [split(words or (), draft.workdir) for words in (written.command, *(s.command for s in written.steps))]
    steps = (
        step.model_copy(update={"command": line.command}) for step, line in zip(written.steps, lines[1:], strict=True)
    )
    plain = written.model_copy(update={"command": lines[0].command or written.command, "steps": tuple(steps)})
    return replace(draft, written=plain), [line for line in lines if line.runner]


def _options_with_value(runner: Sequence[str], workdir: Path) -> set[str]:
    # Poetry hands --help to the command.
    asking = [runner[0], "help", "run"] if posixpath.basename(runner[0]) == "poetry" else [*runner, "--help"]
    hint = f"Install it, or leave out `{shlex.join(runner)}` and its options."
    text = process.run(asking, cwd=workdir, env={**os.environ, "NO_COLOR": "1"}, hint=hint).text
    return {name for names in _OPTION_WITH_VALUE.findall(text) for name in names if name}


def _pixi_task(runner: Sequence[str], name: str, workdir: Path) -> list[str]:
    """The words of the task of that name, or else just the name."""
    manifest = [word for pair in pairwise(runner) if pair[0] in ("-m", "--manifest-path") for word in pair]
    listing = process.run([runner[0], "task", "list", "--json", *manifest], cwd=workdir, check=False)
    environments = json.loads(listing.stdout) if not listing.code and listing.stdout.startswith(b"[") else []
    features = (feature for each in environments for feature in each["features"])
    tasks = [task for feature in features for task in feature["tasks"] if task["name"] == name]
    if not tasks:
        return [name]
    text = tasks[0]["cmd"] or ""
    has_more = any(tasks[0].get(key) for key in ("depends_on", "args", "cwd", "env", "clean_env"))
    is_at_top = any((workdir / file).is_file() for file in ("pixi.toml", "pyproject.toml"))  # where tasks start
    if has_more or manifest or not (is_at_top and _PLAIN_TASK.fullmatch(text)) or tasks.count(tasks[0]) < len(tasks):
        raise RunpackError(
            f'the pixi task "{name}" is more than one plain command that starts in this folder',
            f"Give its command in its place, as in `{shlex.join(runner)} {text or 'python train.py'}`, or write steps.",
        )
    return shlex.split(text)


def _probe(line: RunnerLine, workdir: Path, reporter: Reporter) -> dict[str, str]:
    """The variables that the runner gives a command, once it has installed what is missing."""
    script = workdir / line.command[0]
    is_uv_script = posixpath.basename(line.runner[0]) == "uv" and script.suffix == ".py" and script.is_file()
    if is_uv_script and _INLINE_METADATA.search(script.read_bytes()):
        raise RunpackError(
            f"{line.command[0]} lists its own dependencies, so {line} gives it an environment of its own",
            f"Add them to the project with `uv add`, and use: {line} python {line.command[0]}",
        )
    with reporter.task(f"Asking {line} for its environment"):
        answer = process.run([*line.runner, *_PROBE], cwd=workdir, hint=f"See that this works here: {line} python -V")
    folder, _, listed = answer.text.partition(f"\0{_MARK}\0")[2].partition("\0")
    shell = parse(listed)
    if folder != os.path.realpath(workdir):
        raise RunpackError(
            f"{line} starts its command in {folder or 'the background'}",
            "Leave out that option, and submit from there.",
        )
    prefix = shell.get("VIRTUAL_ENV") or shell.get("CONDA_PREFIX")
    if prefix and not os.path.isdir(prefix):
        raise RunpackError(
            f"{line} makes an environment that lasts only as long as its command",
            "Add the packages to the project, such as with `uv add`, and leave out --with and --isolated.",
        )
    return shell | {"PWD": os.environ.get("PWD", "")}


def _with_variables(draft: Draft, shell: dict[str, str]) -> Draft:
    """What a runner sets, as from an env file or a project's settings, is as much the experiment's as `env` is."""
    written = draft.written
    added = {
        name: value
        for name, value in sorted(shell.items())
        if os.environ.get(name) != value and name.isidentifier() and name not in (*written.env, *written.secrets)
        if not (variables.is_of_the_session(name) or _OF_THE_RUNNER.fullmatch(name))
    }
    secrets = [name for name, value in added.items() if variables.is_secret(name, value)]
    env = {name: literal(value) for name, value in added.items() if name not in secrets}
    changes = {"env": env | written.env, "secrets": (*written.secrets, *secrets)}
    return replace(draft, written=written.model_copy(update=changes))
