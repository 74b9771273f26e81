"""The options of a run, declared once for the command line and for Python. It is quick to import."""

import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, ParamSpec, TypedDict, TypeVar

from runpack.base.errors import RunpackError, suggest
from runpack.base.files import PathLike

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class Flag(NamedTuple):
    """How the command line spells an option."""

    names: str
    metavar: str | None
    help: str | Callable[[], str]


def _launchers() -> str:
    from runpack import launchers  # slow to load, and most commands have no --launcher

    return f"{launchers.listed()}."


class RunOptions(TypedDict, total=False):
    """The keywords that `run`, `preview` and `reproduce` share, in the order of `--help`.

    The record keeps each under its own name: in `Resources` if that has it, and otherwise in `Flags`.
    """

    name: Annotated[str | None, Flag("--name", "NAME", "Its name, which then serves as RUN.")]
    tags: Annotated[Sequence[str], Flag("--tag", "TAG", "A tag to find it by.")]
    note: Annotated[str | None, Flag("--note", "TEXT", "What it is for, in your own words.")]
    nodes: Annotated[int | None, Flag("--nodes -N", "N", "Number of nodes.")]
    gpus_per_node: Annotated[int | None, Flag("--gpus-per-node", "G", "GPUs on each node; 0 for CPUs.")]
    procs_per_node: Annotated[int | None, Flag("--procs-per-node", "P", "Default: one a GPU, else 1.")]
    cpus_per_node: Annotated[int | None, Flag("--cpus-per-node", "C", "CPUs on each node.")]
    mem: Annotated[str | None, Flag("--mem", "SIZE", "Memory on each node, like 200G.")]
    time: Annotated[str | None, Flag("--time -t", "T", "Time limit, like 20:00:00 or 90m.")]
    partition: Annotated[str | None, Flag("--partition -p", "NAME", "Slurm's partition.")]
    account: Annotated[str | None, Flag("--account -A", "NAME", "The account to charge.")]
    launcher: Annotated[str | None, Flag("--launcher", "L", _launchers)]
    params: Annotated[Mapping[str, Any] | None, Flag("--set", "NAME=VALUE", "Change a parameter.")]
    env: Annotated[Mapping[str, str] | None, Flag("--env", "NAME=VALUE", "Set a variable for the program.")]
    paths: Annotated[
        Mapping[str, PathLike] | None, Flag("--path", "NAME=DIR|RUN", "Move a path, or feed it a run's output.")
    ]
    isolated: Annotated[bool, Flag("--isolated", None, "Show it only the paths that are named, and a home of its own.")]
    step: Annotated[str | None, Flag("--step", "NAME", "Run this step alone.")]
    from_run: Annotated[PathLike | None, Flag("--from", "RUN", "Start with its outputs.")]
    after: Annotated[Sequence[PathLike], Flag("--after", "RUN", "Wait for it to succeed.")]
    site: Annotated[PathLike | None, Flag("--site", "NAME", "A site file, or the name of one.")]
    sbatch: Annotated[Sequence[str], Flag("--sbatch", "OPTION", "Like --sbatch=--qos=high.")]
    local: Annotated[bool, Flag("--local", None, "Run on this machine, even where there is Slurm.")]
    submit: Annotated[bool, Flag("--submit", None, "Queue a job, even from inside an allocation.")]
    runtime: Annotated[str | None, Flag("--runtime", "R", "singularity, or another runtime such as docker.")]
    arguments: Sequence[str]  # those after --


class Keyword(NamedTuple):
    """One entry of RunOptions, taken apart."""

    annotation: Any
    flag: Flag | None

    @property
    def kind(self) -> Any:
        """Such as int or Mapping, whether or not it may be None."""
        is_optional = type(None) in typing.get_args(self.annotation)
        first = typing.get_args(self.annotation)[0] if is_optional else self.annotation
        return typing.get_origin(first) or first

    @property
    def default(self) -> Any:
        return {bool: False, Sequence: ()}.get(self.kind)


KEYWORDS = {
    name: Keyword(*typing.get_args(hint)) if hasattr(hint, "__metadata__") else Keyword(hint, None)
    for name, hint in RunOptions.__annotations__.items()
}


def takes_run_options(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Turns a function's `**options` into real keywords: its signature lists them, and any other is refused."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    shared = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=keyword.default, annotation=keyword.annotation)
        for name, keyword in KEYWORDS.items()
    )
    signature = signature.replace(parameters=[*own, *shared])

    @functools.wraps(function)
    def checked(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        for name in keywords:
            if name not in signature.parameters:
                hint = suggest(name, list(signature.parameters))
                raise RunpackError(f'{function.__name__}() has no keyword "{name}"', hint)
        return function(*arguments, **keywords)

    return with_signature(checked, signature)


def with_signature(
    function: Callable[_Parameters, _Result], signature: inspect.Signature
) -> Callable[_Parameters, _Result]:
    """Makes `inspect` and `typing` see `function` as having `signature`."""
    vars(function)["__signature__"] = signature
    function.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    function.__annotations__["return"] = signature.return_annotation
    return function
