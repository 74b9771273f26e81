"""A launch script with its options and arguments, as sbatch would be given it."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from runpack.base import hostpath, process
from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.freeze import runners
from runpack.freeze.image.environment import find_active, with_variables
from runpack.freeze.script import options as sbatch_options
from runpack.freeze.script.activation import activate
from runpack.freeze.script.needs import ScriptNeeds
from runpack.importer.api import lint_script
from runpack.importer.outline import outline
from runpack.recipe.draft import Draft
from runpack.recipe.launch_script import LaunchScript
from runpack.recipe.sbatch import Options
from runpack.recipe.template import render_words
from runpack.runs.home import Home

_MOST_BYTES = 4 << 20  # Slurm's own limit


@dataclass(frozen=True)
class Submission:
    path: Path | None
    text: str
    arguments: Sequence[str]
    options: Options  # all that count, wherever they were given
    folder: Path  # from which it is submitted

    @classmethod
    def read(cls, path: Path | None, arguments: Sequence[str], typed: Options, folder: Path) -> Submission:
        """With no path, the script is that of --wrap, or else standard input."""
        if "wrap" in typed:
            content = os.fsencode(f"#!/bin/sh\n{typed['wrap']}\n")
        elif not path:
            content = sys.stdin.buffer.read(_MOST_BYTES + 1)
        elif path.is_dir() or not path.exists():
            raise RunpackError(f"there is no script at {path}", "Check its path.")
        else:
            with path.open("rb") as file:
                content = file.read(_MOST_BYTES + 1)
        label = str(path or "the script")
        if b"\0" in content or len(content) > _MOST_BYTES or not content.strip():
            problem = "is not plain text of at most 4 MB" if content.strip() else "is empty"
            raise RunpackError(f"{label} {problem}", "Name a shell script that is saved as UTF-8.")
        text = content.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")
        layers = (sbatch_options.of_header(text, label), sbatch_options.of_variables(os.environ), typed)
        return cls(path, text, arguments, sbatch_options.combined(*layers), folder)

    @classmethod
    def of_recipe(cls, draft: Draft, reporter: Reporter) -> Submission:
        assert draft.written.script
        path = draft.path(draft.written.script, "script")
        submission = cls.read(path, _known(draft.written.arguments), {}, draft.workdir)
        if passing := sbatch_options.split(submission.options)[1]:
            words = " ".join(f"--sbatch={word}" for word in sbatch_options.words_of(passing))
            reporter.warn(f"a bundle cannot hold some of the script's options. Give them to `runpack run`: {words}")
        return submission

    @property
    def workdir(self) -> Path:
        return hostpath.absolute(self.options.get("chdir") or ".", self.folder)

    @property
    def name(self) -> str:
        """The job's, by sbatch's rule."""
        name = (
            self.options.get("job-name")
            or (self.path and self.path.name)
            or ("wrap" if "wrap" in self.options else "sbatch")
        )
        return "".join(filter(str.isprintable, name))

    @contextmanager
    def prepared(self, draft: Draft, home: Home, reporter: Reporter) -> Iterator[ScriptNeeds]:
        """Within the block, this process has the variables of a shell that has the script's environment active."""
        if not self.workdir.is_dir():
            raise RunpackError(f"--chdir: {self.workdir} is not a folder", "Create it, or name another.")
        self._lint(reporter)
        lasting = sbatch_options.split(self.options)[0]
        tasks, limit = sbatch_options.array_of(lasting)
        passed, assigned = sbatch_options.exported(lasting, os.environ)
        known = {name: os.environ[name] for name in ("HOME", "USER", "PATH") if name in os.environ}
        known = {name: value for name, value in (known | passed).items() if not name.startswith("SLURM")}
        known |= assigned | draft.written.env | {"SLURM_SUBMIT_DIR": str(self.folder)}
        known |= {"SLURM_ARRAY_TASK_ID": str(tasks[0])} if tasks else {}
        known.pop("PWD", None)
        found = outline(self.text, self.arguments, str(self.workdir), known)
        if found.uv_run and shutil.which("uv") and os.path.isdir(found.uv_run.folder):
            runners.sync(found.uv_run.words, Path(found.uv_run.folder), reporter)
        activation = activate(found, os.environ, reporter)
        images = [name for name in found.images if "\0" not in name and ("://" in name or os.path.exists(name))]
        with with_variables(activation.variables):
            prefix = _environment(home) if draft.written.image.source == "host" else Path("/usr")
            script = LaunchScript(
                path=str(self.path) if self.path else None,
                text=self.text,
                options=lasting | ({"export": _names_only(lasting["export"])} if lasting.get("export") else {}),
                submit_folder=str(self.folder),
                environment=str(prefix),
                environment_names=(*activation.names, prefix.name),
                conda_base=str(activation.conda_base) if activation.conda_base else None,
                modules=tuple(activation.modules),
                module_calls=tuple(activation.module_calls),
                container_names={name: () if "://" in name else (os.path.realpath(name),) for name in images},
            )
            yield ScriptNeeds(script, self.name, str(self.workdir), found, activation, passed, assigned, tasks, limit)

    def _lint(self, reporter: Reporter) -> None:
        try:
            findings = lint_script(self.path, self.arguments) if self.path and self.path.is_file() else []
        except RunpackError:
            return
        for finding in findings:
            if finding.rule != "not-followed":
                reporter.note(finding.describe(os.path.relpath(self.path or "")))


def _known(arguments: Sequence[str]) -> list[str]:
    """Those with a template in them are known only at a run."""
    try:
        return render_words(tuple(arguments), {})
    except RunpackError:
        return list(arguments)


def _names_only(exports: str | None) -> str:
    """Its values go into the recipe's variables, where a secret among them is told from the rest."""
    return re.sub(r"""=(?:[^,"']|"[^"]*"|'[^']*')*""", "", exports or "")


def _environment(home: Home) -> Path:
    """A script that activates nothing gets the system's Python, in a venv that adds nothing to it."""
    try:
        return find_active().prefix
    except RunpackError:
        python = shutil.which("python3", path=os.defpath)
        if not python or os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX"):
            raise
    prefix = home.root / "system-python"
    if not (prefix / "bin/python3").exists():
        process.run([python, "-m", "venv", "--without-pip", "--system-site-packages", prefix])
    os.environ.update(VIRTUAL_ENV=str(prefix), PATH=f"{prefix}/bin:{os.environ.get('PATH', os.defpath)}")
    return prefix
