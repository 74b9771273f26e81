"""Runs commands in a base, as a job will see it, to learn what it holds."""

from __future__ import annotations

import csv
import io
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from runpack import __version__
from runpack.base import process
from runpack.base.errors import RunpackError, ToolError
from runpack.base.regex import Regex
from runpack.bundle.blob import Blob
from runpack.freeze.image import inventory
from runpack.freeze.image.inventory import Inventory
from runpack.freeze.image.source import SCRIPTS, ImageRequest
from runpack.freeze.image.variables import of_a_script, parse, secret_warning, secrets_among
from runpack.runtimes import apptainer

_NO_SUCH_PROGRAM = Regex(r"executable file not found|env: .*No such file")
_ACTIVATION_TIMEOUT = 600


@dataclass(frozen=True)
class Inside:
    request: ImageRequest
    base: Blob
    env: Mapping[str, str] = field(default_factory=dict)  # on top of the base's own
    binds: Mapping[str, Path] = field(default_factory=dict)  # by mount point
    options: tuple[str, ...] = ()

    def run(self, *argv: str, stdin: bytes = b"", hint: str = "", timeout: float | None = None) -> process.Result:
        env = self.request.runtime.environment()
        return process.run([*self._entry(), *argv], env=env, stdin=stdin, hint=hint, timeout=timeout)

    def activated(self, script: str) -> Inside:
        """A copy with the variables that `script` sets. It runs now, once, so that no job depends on it."""
        store, key = self.request.store, self._key(script)
        if (changes := store.recall("activation", key)) is None:
            changes = self._replay(script)
            store.remember("activation", key, changes)
        for name in (name for name, value in changes.items() if value is None):
            outcome = "is not set in a job. The image is frozen whole, so a value that is written in it stays there"
            self.request.reporter.warn(secret_warning(script, name, outcome))
        return replace(self, env={**self.env, **{name: value for name, value in changes.items() if value is not None}})

    def inventory(self) -> Inventory:
        store = self.request.store
        if memo := store.recall("inventory", self._key(*Inventory.model_fields)):
            return Inventory.model_validate(memo)
        facts = self.take_inventory()
        store.remember("inventory", self._key(*Inventory.model_fields), facts.model_dump())
        return facts

    def take_inventory(self) -> Inventory:
        hint = "Check that the image is for this machine's CPU, and that `runpack doctor` finds a working runtime."
        for python in ("python", "python3"):
            try:
                if facts := inventory.take([*self._entry(), python], self.request.runtime.environment(), hint):
                    return facts
            except ToolError as error:
                if not _NO_SUCH_PROGRAM.search(error.output):
                    raise
        raise RunpackError(
            f"the image {self.request.source} has no Python 3.7 or newer on its PATH",
            "runpack starts each task with the image's own Python. Add python3 to the image, "
            "or name the script that puts it on PATH: image: {from: SOURCE, activate: SCRIPT}",
        )

    def _replay(self, script: str) -> dict[str, str | None]:
        """Run an activation script, and return the variables that it changes. A value that looks secret is None."""
        hint = (
            "`activate` is the path of a script inside the image, or bash commands that start with `source`. "
            f"Check that this works there: {script}"
        )
        replay = (SCRIPTS / "activate_in_image.sh").read_text()
        answer = self.run("bash", "-c", replay, "activate", script, hint=hint, timeout=_ACTIVATION_TIMEOUT)
        before, separator, after = answer.text.partition("\0\0")
        if not (separator and after):
            raise RunpackError(f"{script} ended the shell that sourced it", hint)
        old, new = parse(before), of_a_script(parse(after))
        secrets = secrets_among(new)
        return {name: None if name in secrets else value for name, value in new.items() if value != old.get(name)}

    def _key(self, *more: str) -> str:
        return json.dumps([__version__, self.base.sha256, self.env, *more])

    def _entry(self) -> list[str]:
        runtime, variables = self.request.runtime, [f"{name}={value}" for name, value in self.env.items()]
        return [
            *(str(runtime.program), "--quiet", "exec", *runtime.exec_options, *apptainer.ISOLATION, *self.options),
            *_bind_options({target: os.fspath(self.binds[target]) for target in sorted(self.binds)}),
            str(self.request.store.path(self.base)),
            *(["env", *variables] if variables else []),
        ]


def _bind_options(binds: Mapping[str, str]) -> list[str]:
    """The options for a bind: --bind, which every runtime has, or --mount where a path has a comma or a colon."""
    if not re.search("[,:\n]", "".join([*binds, *binds.values()])):
        return [f"--bind={source}:{target}" for target, source in binds.items()]
    options = []
    for target, source in binds.items():
        row = io.StringIO()
        csv.writer(row).writerow(["type=bind", f"src={source}", f"dst={target}"])
        options += ["--mount", row.getvalue().rstrip()]
    return options
