"""The flags that the commands which start a job have in common."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runpack.base import hostpath
from runpack.base.errors import RunpackError
from runpack.base.files import PathLike
from runpack.credentials.names import looks_secret
from runpack.job.options import RunOptions, takes_run_options
from runpack.job.plan.shape import merge
from runpack.recipe import sbatch
from runpack.recipe.document import Document
from runpack.recipe.resources import Resources
from runpack.recipe.values import as_text
from runpack.runs import labels
from runpack.runs.record import Flags, Shape

if TYPE_CHECKING:
    from typing_extensions import Unpack

FOR_ONE_SUBMISSION = ("--hold", "--begin", "--deadline", "--dependency")


@takes_run_options
def make_flags(**options: Unpack[RunOptions]) -> Flags:
    """The options of a run, checked, in the form that its record keeps."""
    if options.get("local") and options.get("submit"):
        raise RunpackError("--local runs here, and --submit in the queue", "Leave out one of them.")
    given = {name: _plain(value) for name, value in options.items() if value is not None}
    given["params"] = {name: as_text(value) for name, value in (options.get("params") or {}).items()}
    if isinstance(given.get("tags"), str):
        given["tags"] = [given["tags"]]
    resources = {name: given.pop(name) for name in Resources.model_fields if name in given}
    for name in ("partition", "account"):
        if resources.get(name) == "":
            raise RunpackError(f"--{name} is empty", "Is a variable in it not set?")
    flags = Document("the command line", given | {"resources": resources}).validate(Flags)
    _refuse_rivals(flags.resources)
    if flags.name is not None:
        labels.check_name(flags.name)
    return flags.model_copy(update={"tags": labels.checked_tags(flags.tags)})


def _refuse_rivals(resources: Resources) -> None:
    passed = sbatch.parse_options(resources.sbatch)
    for name, value in (("mem", resources.mem), ("cpus-per-node", resources.cpus_per_node)):
        if value and (rivals := passed.keys() - sbatch.without_rivals(passed, {name: None}).keys()):
            raise RunpackError(f"--{name} and sbatch's --{min(rivals)} ask for the same thing", "Keep one of them.")


def _plain(value: Any) -> Any:
    if isinstance(value, str | bytes | os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, Iterable) else value


def without_secrets(flags: Flags, declared: Sequence[str]) -> tuple[Flags, dict[str, str]]:
    """A secret given by `--env` travels as one, and stays out of the script and the record."""
    given = {
        name: value for name, value in flags.env.items() if value and (name in declared or looks_secret(name, value))
    }
    return flags.model_copy(update={"env": {n: v for n, v in flags.env.items() if n not in given}}), given


def repeated_resources(old: Resources, shape: Shape, changes: Resources) -> Resources:
    """Those of an earlier run, with its shape pinned, since its checkpoints and results may depend on it."""
    kept = sbatch.without_rivals(old.wishes(), changes.wishes())
    old = old.model_copy(update={key: None for key in ("mem", "cpus_per_node") if key.replace("_", "-") not in kept})
    names = {f"--{name}" for name in kept}.difference(FOR_ONE_SUBMISSION)
    lasting = (option for option in old.sbatch if option.partition("=")[0] in names)
    return merge(old, Resources(**dict(shape)), changes).model_copy(update={"sbatch": (*lasting, *changes.sbatch)})


def absolute(run_dir: PathLike | None) -> Path | None:
    return hostpath.absolute(Path(run_dir), hostpath.current_folder()) if run_dir else None
