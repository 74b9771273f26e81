"""What the shell offers for a command's arguments. Their placeholders in `--help` say which take a run or a tag."""

from __future__ import annotations

import contextlib
import glob
import inspect
import re
import typing
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from typer import Context
from typer.models import ParameterInfo

from runpack.base.errors import RunpackError
from runpack.job.options import with_signature

if TYPE_CHECKING:
    from runpack.runs.record import Record

_NEWEST = 20  # ids to offer before a letter is typed


def with_offers(command: Callable[..., None]) -> Callable[..., None]:
    """Has each parameter of a command completed by what its placeholder says."""
    signature = inspect.signature(command, eval_str=True)
    for parameter in signature.parameters.values():
        for info in typing.get_args(parameter.annotation):
            if isinstance(info, ParameterInfo):
                info.autocompletion = info.autocompletion or _source_for(info.metavar or "")
    return with_signature(command, signature)


def _source_for(placeholder: str) -> Callable[..., list[str]] | None:
    words = set() if "=" in placeholder else set(re.findall(r"[A-Z]+", placeholder))
    if words & {"BUNDLE", "ARCHIVE", "A", "B"} or ("RUN" in words and len(words) > 1):
        return _runs_and_files
    return next((source for word, source in _SOURCES.items() if word in words), None)


def _runs(context: Context, incomplete: str) -> list[str]:
    records = _records(context)[::-1]
    ids = [record.id for record in (records if incomplete else records[:_NEWEST])]
    return _plain([*["last"] * bool(records), *(record.name for record in records), *ids])


def _runs_and_files(context: Context, incomplete: str) -> list[str]:
    """The shell offers files itself only where nothing else fits."""
    runs = [word for word in _runs(context, incomplete) if word.startswith(incomplete)]
    files = (path for path in glob.glob(f"{glob.escape(incomplete)}*") if path.endswith((".tar", ".yaml", ".yml")))
    return [*runs, *_plain(files)] if runs else []


def _tags(context: Context) -> list[str]:
    return _plain(tag for record in _records(context) for tag in record.tags)


def _states() -> list[str]:
    from runpack.runs.record import State

    return list(typing.get_args(State))


_SOURCES: dict[str, Callable[..., list[str]]] = {"RUN": _runs, "TAG": _tags, "STATE": _states}


def _records(context: Context) -> list[Record]:
    """This project's, as they were last saved."""
    from runpack.job.sites import find_home
    from runpack.runs import catalog, lookup

    with contextlib.suppress(RunpackError, OSError):  # the command itself will say what is wrong
        runs = lookup.within_reach(catalog.listed(find_home(context.params.get("site")).runs))
        return [part.record for run in runs for part in (run, *catalog.labelled_points(run))]
    return []


def _plain(words: Iterable[str]) -> list[str]:
    """The shell puts them on the command line with no quotes, and a recipe's name can be any text."""
    from runpack.runs.labels import WORD

    return [word for word in dict.fromkeys(words) if WORD.fullmatch(word)]
