"""Arguments and options that several commands share."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Annotated, Any

from typer import Argument, Context, Option

from runpack.base.errors import RunpackError
from runpack.job.options import KEYWORDS, Keyword, with_signature


def run_option(name: str) -> Any:
    """The flag for one keyword of RunOptions."""
    flag = KEYWORDS[name].flag
    assert flag is not None
    return Option(*flag.names.split(), metavar=flag.metavar, help=flag.help() if callable(flag.help) else flag.help)


Bundle = Annotated[str, Argument(metavar="BUNDLE", help="A bundle file, or an id in the store.")]
Run = Annotated[
    str | None, Argument(metavar="[RUN]", help="An id, a name, a job id or a folder. Default: this project's last run.")
]
RunOrArchive = Annotated[
    str,
    Argument(
        metavar="[RUN|ARCHIVE]",
        help="A run, or a file from `export`. Default: this project's last run.",
        show_default=False,
    ),
]
BundleOrRun = Annotated[
    str,
    Argument(metavar="[BUNDLE|RUN]", help="A bundle or a run. Default: this project's last run.", show_default=False),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Wait = Annotated[bool, Option("--wait", help="Follow the log, and exit with the job's status.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the job script, and start nothing.")]
RunDir = Annotated[str | None, Option("--run-dir", metavar="DIR", help="The run's folder.")]

# For the commands that take only some of a run's options.
Site = Annotated[str | None, run_option("site")]
Nodes = Annotated[int | None, run_option("nodes")]
GpusPerNode = Annotated[int | None, run_option("gpus_per_node")]
Local = Annotated[bool, run_option("local")]
Submit = Annotated[bool, run_option("submit")]
Time = Annotated[str | None, run_option("time")]
CpusPerNode = Annotated[int | None, run_option("cpus_per_node")]
Mem = Annotated[str | None, run_option("mem")]
Partition = Annotated[str | None, run_option("partition")]
Account = Annotated[str | None, run_option("account")]
Set = Annotated[list[str] | None, run_option("params")]
Env = Annotated[list[str] | None, run_option("env")]
Paths = Annotated[list[str] | None, run_option("paths")]
Isolated = Annotated[bool, run_option("isolated")]
Sbatch = Annotated[list[str] | None, run_option("sbatch")]
Runtime = Annotated[str | None, run_option("runtime")]

_AS_TYPED: dict[Any, Any] = {bool: bool, int: int | None, Sequence: list[str] | None, Mapping: list[str] | None}


def with_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command every flag of RunOptions in place of its parameter `flags`, which gets their values."""
    signature = inspect.signature(command, eval_str=True)
    shown = {name: keyword for name, keyword in KEYWORDS.items() if keyword.flag}
    parameters: list[Parameter] = []
    for own in signature.parameters.values():
        parameters += [_parameter(name, shown[name]) for name in shown] if own.name == "flags" else [own]

    @functools.wraps(command)
    def parsed(context: Context, **given: Any) -> None:
        flags = {name: _value(keyword, given.pop(name)) for name, keyword in shown.items()}
        command(context, flags=flags | {"arguments": context.obj}, **given)

    return with_signature(parsed, signature.replace(parameters=parameters))


def _parameter(name: str, keyword: Keyword) -> Parameter:
    annotation = Annotated[_AS_TYPED.get(keyword.kind, str | None), run_option(name)]  # type: ignore[valid-type]
    return Parameter(
        name, Parameter.KEYWORD_ONLY, default=False if keyword.kind is bool else None, annotation=annotation
    )


def _value(keyword: Keyword, given: Any) -> Any:
    if keyword.flag and keyword.kind is Mapping:
        return pairs(keyword.flag.names.split()[0], given)
    return keyword.default if given is None else given


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    for item in given or []:
        if "=" not in item[1:]:
            raise RunpackError(f"{option} {item}: expected NAME=VALUE", f"Write it like {option} {item or 'NAME'}=...")
    return dict(item.split("=", 1) for item in given or [])
