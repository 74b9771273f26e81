"""Finds the values of a run's secrets. They go into the job's environment, and nowhere else."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.recipe.site import Site

_PREFIX = "RUNPACK_SECRET_"
_SHORTEST_SEARCHED = 8  # a shorter value occurs by chance


def find(names: Iterable[str], site: Site, given: Mapping[str, str]) -> dict[str, str]:
    values = {}
    for name in names:
        value = given.get(name) or os.environ.get(name)
        file = site.secrets.get(name)
        if not value and file and os.path.isfile(file):
            value = Path(file).read_text("utf-8-sig", "surrogateescape").strip()
            if "\0" in value:
                raise RunpackError(f"{file}, which holds the secret {name}, is not plain text", "Save it as UTF-8.")
        if not value:
            raise RunpackError(
                f"the secret {name} is not set" + (f", and {file} is missing or empty" if file else ""),
                f"Export {name} in this shell, or name a file that holds it under `secrets` in your site file.",
            )
        values[name] = value
    return values


def available(names: Iterable[str], site: Site) -> dict[str, str]:
    """Those that can be found."""
    values: dict[str, str] = {}
    for name in names:
        with contextlib.suppress(RunpackError):
            values |= find([name], site, {})
    return values


def into(env: Mapping[str, str], values: Mapping[str, str]) -> dict[str, str]:
    """`env` with exactly these secrets, under the names that the job script passes on."""
    others = {name: value for name, value in env.items() if not name.startswith(_PREFIX)}
    return others | {_PREFIX + name: value for name, value in values.items()}


def refuse_in(texts: Iterable[str], values: Mapping[str, str]) -> None:
    for text in texts:
        for name, value in values.items():
            if len(value) >= _SHORTEST_SEARCHED and value in text:
                raise RunpackError(
                    f"the value of the secret {name} is in a flag or in the site, and would be written to disk",
                    f"Take it out, and let the program read {name} from its environment.",
                )
