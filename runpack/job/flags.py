"""The flags that the commands which start a job have in common."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from runpack.base import hostpath
from runpack.base.files import PathLike
from runpack.credentials.names import looks_secret
from runpack.job.plan.shape import merge
from runpack.recipe.resources import Resources
from runpack.recipe.values import as_text
from runpack.recipe.yamlfile import Document
from runpack.runs.record import Flags, Shape

_FOR_ONE_SUBMISSION = ("--hold", "--begin", "--deadline", "--dependency")


def make_flags(
    *,
    nodes: int | None = None,
    gpus_per_node: int | None = None,
    procs_per_node: int | None = None,
    time: str | None = None,
    sbatch: Sequence[str] = (),
    launcher: str | None = None,
    params: Mapping[str, Any] | None = None,
    env: Mapping[str, str] | None = None,
    paths: Mapping[str, PathLike] | None = None,
    arguments: Sequence[str] = (),
    step: str | None = None,
    from_run: PathLike | None = None,
    after: Sequence[PathLike] = (),
    site: PathLike | None = None,
    runtime: str | None = None,
    local: bool = False,
    submit: bool = False,
) -> Flags:
    """The flags of `runpack run`, checked. `params` is `--set`."""
    shape = {"nodes": nodes, "gpus_per_node": gpus_per_node, "procs_per_node": procs_per_node}
    data = {
        "resources": {**shape, "time": time, "sbatch": list(sbatch)},
        "launcher": launcher,
        "params": {name: as_text(value) for name, value in (params or {}).items()},
        "env": dict(env or {}),
        "paths": {name: os.fspath(path) for name, path in (paths or {}).items()},
        "arguments": list(arguments),
        "step": step,
        "from_run": from_run and os.fspath(from_run),
        "after": [os.fspath(reference) for reference in after],
        "site": site and os.fspath(site),
        "runtime": runtime,
        "local": local,
        "submit": submit,
    }
    return Document("the command line", data).validate(Flags)


def without_secrets(flags: Flags, declared: Sequence[str]) -> tuple[Flags, dict[str, str]]:
    """A secret given by `--env` travels as one, and stays out of the script and the record."""
    given = {
        name: value for name, value in flags.env.items() if value and (name in declared or looks_secret(name, value))
    }
    return flags.model_copy(update={"env": {n: v for n, v in flags.env.items() if n not in given}}), given


def repeated_resources(old: Resources, shape: Shape, changes: Resources) -> Resources:
    """Those of an earlier run, with its shape pinned, since its checkpoints and results may depend on it."""
    lasting = (option for option in old.sbatch if option.partition("=")[0] not in _FOR_ONE_SUBMISSION)
    return merge(old, Resources(**dict(shape)), changes).model_copy(update={"sbatch": (*lasting, *changes.sbatch)})


def absolute(run_dir: PathLike | None) -> Path | None:
    return hostpath.absolute(Path(run_dir), hostpath.current_folder()) if run_dir else None
