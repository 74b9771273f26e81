"""What `inspect` says of the run or the sweep in an archive."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from runpack.base.report import counted, human_size
from runpack.cli import files_view
from runpack.recipe.values import as_text, plain
from runpack.reproduction import archived_results, file_list
from runpack.reproduction.experiment import Experiment
from runpack.reproduction.file_list import FileList, ListedPath
from runpack.runs.home import Home

_LISTED = 20


def summary(subject: Experiment, home: Home) -> dict[str, Any]:
    if not subject.outcome:
        return {}
    files, points = _survey(subject, home)
    run = {name: value for name, value in vars(files).items() if name != "wrote"}
    return {"run": run, "points": points, "results": [*archived_results.held(subject)]}


def rows(subject: Experiment, home: Home) -> Iterator[tuple[str, str]]:
    if not subject.outcome:
        return
    files, points = _survey(subject, home)
    states = "".join(f", {count:,} {state}" for state, count in Counter(point["state"] for point in points).items())
    yield "run", f"{files.id} ({f'a sweep{states}' if points else files.state})"
    for point in points[:_LISTED]:
        yield "point", f"{point['reference']}  {point['label']} ({point['state']})"
    if len(points) > _LISTED:
        yield "", f"and {len(points) - _LISTED:,} more, which `runpack compare` lists"
    yield from files_view.rows_of_inputs(files)
    if results := archived_results.held(subject):
        size = human_size(archived_results.size_of(subject, results))
        yield "results", f"{counted(len(results), 'file')}, {size}, which `runpack checkout --results` restores"
        yield from (("", f"  {name}") for name in list(results)[:_LISTED])
        if len(results) > _LISTED:
            yield "", f"  and {len(results) - _LISTED:,} more, which --json lists"


def _survey(subject: Experiment, home: Home) -> tuple[FileList, list[dict[str, Any]]]:
    """A sweep has read what any of its points has."""
    whole, points = file_list.of(subject), []
    read: dict[tuple[str, str], ListedPath] = {}
    models: dict[str, tuple[str, ...]] = {}
    unwatched: dict[str, None] = {}
    for point in (subject.point(index, home) for index in range(subject.size)):
        assert point.outcome
        record, files = point.outcome.record, file_list.of(point)
        read |= {(path.path, path.how): path for path in files.read}
        unwatched |= dict.fromkeys(files.unwatched)
        for model, revisions in files.hub_revisions.items():
            models[model] = tuple(dict.fromkeys([*models.get(model, ()), *revisions]))
        named = {axis: v.get("name", v) if isinstance(v, dict) else v for axis, v in record.point.items()}
        label = " ".join(f"{axis}={as_text(value)}" for axis, value in named.items())
        facts = {"id": record.id, "reference": point.label, "state": record.state}
        points.append(facts | {"point": plain(record.point), "label": label})
    if points:
        whole = replace(whole, read=tuple(read.values()), hub_revisions=models, unwatched=tuple(unwatched))
    return whole, points
