"""The variables that `runpack sbatch` passes on, as sbatch does. They belong to the run, and not to its bundle."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from runpack.agent.network.names import is_of_the_network
from runpack.runs.folder import RunFolder

_FILE = "shell-variables"


class SubmittingShell(NamedTuple):
    """Kept with the run, so that a resume or a reproduction from another shell gets the same. No archive has it."""

    plain: Mapping[str, str]
    secrets: Mapping[str, str | None]  # saved by name alone

    @classmethod
    def saved(cls, folder: RunFolder) -> SubmittingShell | None:
        if not os.access(folder.private / _FILE, os.R_OK):
            return None
        words = os.fsdecode((folder.private / _FILE).read_bytes()).split("\0")[:-1]
        plain = dict(word.split("=", 1) for word in words if "=" in word)
        return cls(plain, {name: os.environ.get(name) for name in words if "=" not in name})

    def without_network(self) -> SubmittingShell:
        """For a reproduction, which may be on another cluster."""
        return SubmittingShell({n: value for n, value in self.plain.items() if not is_of_the_network(n)}, self.secrets)

    def secret_values(self) -> dict[str, str]:
        return {name: value for name, value in self.secrets.items() if value}

    def save(self, folder: RunFolder, inherited: Iterable[str]) -> None:
        """`inherited` has the names that the job starts with, by which it tells what Slurm and the site have added."""
        words = [*(f"{name}={value}" for name, value in self.plain.items()), *self.secrets]
        texts = {_FILE: "".join(f"{word}\0" for word in words), "inherited": f" {' '.join(inherited)} "}
        for name, text in texts.items():
            with open(folder.private / name, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(os.fsencode(text))
