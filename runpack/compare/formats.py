"""A comparison for other programs, with every metric and every digit."""

from __future__ import annotations

import csv
from typing import IO, Any

from runpack.base.regex import Regex
from runpack.compare.table import Table
from runpack.runs.results.curves import json_safe

# A spreadsheet would take such a text for a formula.
_FORMULA = Regex(r"(?![-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\Z)\s*[-=+@]")


def write_csv(table: Table, stream: IO[str]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    headings = ["run", "name", "state", "best", *table.settings, *map(table.heading, table.metrics)]
    writer.writerow(map(_as_text, headings))
    for index, row in enumerate(table.rows):
        texts = [row.reference, row.name, row.state, "true" if table.is_best(row) else "false"]
        texts += [cells[index] or "" for cells in table.settings.values()]
        writer.writerow([*map(_as_text, texts), *map(row.value, table.metrics)])


def as_json(table: Table) -> dict[str, Any]:
    runs = [
        {
            "run": row.reference,
            "name": row.name,
            "state": row.state,
            "best": table.is_best(row),
            "settings": {name: cells[index] for name, cells in table.settings.items()},
            "metrics": {name: json_safe(value) for name in table.metrics if (value := row.value(name)) is not None},
        }
        for index, row in enumerate(table.rows)
    ]
    best = [run["run"] for run in runs if run["best"]]
    return {"sort": table.sort, "higher_is_better": table.is_higher_better, "best": best, "runs": runs}


def _as_text(text: str) -> str:
    text = text.replace("\r", "\\r")  # with this line ending, csv leaves it unquoted
    return f"'{text}" if _FORMULA.match(text) else text
