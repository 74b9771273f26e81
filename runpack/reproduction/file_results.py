"""Compares the files of two runs."""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from runpack.base.files import is_within
from runpack.base.regex import Regex
from runpack.bundle.fingerprint import is_complete
from runpack.bundle.path_kinds import kind_of
from runpack.recipe.frozen import Recipe
from runpack.runs.files import Files
from runpack.runs.record import Record
from runpack.runs.results.clocks import Occasion, is_clock
from runpack.runs.results.compared import ComparedFiles, timeless
from runpack.runs.results.curves import Curves
from runpack.runs.results.metrics import METRICS_FILE
from runpack.runs.results.outputs import Outputs
from runpack.runs.results.values import TOO_LARGE, is_read_by_value

FileVerdict = Literal["same", "changed", "missing", "extra", "unknown"]
METRICS_OUTPUT = f"output/{METRICS_FILE}"
LOG_TEXT = "log-text"  # for --ignore and `compare.exclude`
OTHER_TEXT = f"{{}} in text, or in numbers with no name. If that is no result: --ignore {LOG_TEXT}"
_UNLISTED = "(the other files)"  # one digest for all but the first, in records that lack `compares_values`
_JSON_NUMBER = Regex(r'("([^"\\]*)"\s*:\s*)(-?\d[\d.eE+-]*)')


@dataclass(frozen=True)
class Outcome:
    """What a run came to."""

    record: Record
    curves: Curves = field(default_factory=Curves)
    listed: Outputs | None = None  # if there are more than the record holds
    output: Path | None = None  # its output folder, if that is here
    used: Files | None = None  # of the host's files; None if it was not watched

    @cached_property
    def files(self) -> Outputs:
        return self.listed or Outputs.of(self.record)

    @cached_property
    def edited_later(self) -> frozenset[str]:
        return frozenset(self.files.edited_later)


class FileResult(NamedTuple):
    name: str
    verdict: FileVerdict
    doubt: str = ""  # why it is unknown


def compare_files(old: Outcome, new: Outcome, recipe: Recipe) -> Iterator[FileResult]:
    selection, occasions = ComparedFiles(recipe), [Occasion.of(run.record) for run in (old, new)]
    sides = [_by_timeless_name(run, occasions) for run in (old, new)]
    for key in sides[0] | sides[1]:
        before, after = (side.get(key) for side in sides)
        if not selection.excludes(name := before or after or key):
            verdict, doubt = _both(old, before, new, after) if before and after else _one(name, old, new, selection)
            if (
                verdict != "same"
                and not doubt
                and selection.is_log(name)
                and _has_same_numbers(old, before, new, after)
            ):
                is_ignored = selection.excludes(LOG_TEXT)
                verdict, doubt = ("same", "") if is_ignored else ("unknown", OTHER_TEXT.format("it differs"))
            if verdict in ("changed", "missing", "extra") and (editor := _editor(old, before, new, after)):
                verdict, doubt = "unknown", f"it was changed after run {editor} had ended, before it was recorded"
            yield FileResult(name, verdict, doubt)


def _both(old: Outcome, before: str, new: Outcome, after: str) -> tuple[FileVerdict, str]:
    digests = old.files.outputs[before], new.files.outputs[after]
    values = old.files.output_values.get(before), new.files.output_values.get(after)
    if not all(map(is_complete, digests)):
        return "unknown", "it was unreadable, or one of the runs did not read it in full"
    if digests[0] == digests[1] or (values[0] == values[1] and values[0] not in (None, TOO_LARGE)):
        return "same", ""
    if TOO_LARGE in values:
        return "unknown", "its bytes differ, and it is too large to compare by value"
    if is_read_by_value(before) and not (old.record.compares_values and new.record.compares_values):
        if before == METRICS_OUTPUT and (_is_same_but_for_clocks(old, new) or _is_same_but_for_clocks(new, old)):
            return "same", ""
        return "unknown", "its bytes differ, and its values were not recorded"
    return "changed", ""


def _one(name: str, old: Outcome, new: Outcome, selection: ComparedFiles) -> tuple[FileVerdict, str]:
    """For a file that only one of the runs has."""
    holder, other = (old, new) if name in old.files.outputs else (new, old)
    place, _, rest = name.partition("/")
    is_shared = place == "paths" and any(
        kind_of(b).is_shared and b.name == rest.split("/")[0] for b in old.record.bindings
    )
    if is_shared:
        return "unknown", f"only run {holder.record.id} has it, and other jobs may write to that mount"
    if holder.used and not holder.record.reproduces and any(is_within(name, top) for top in holder.used.crowded):
        return "unknown", f"only run {holder.record.id} has it, and it may be another job's among so many"
    is_unlisted = name == _UNLISTED or _UNLISTED in other.files.outputs
    was_not_looked_at = not other.record.compares_values and (place in ("home", "files") or selection.is_log(name))
    if is_unlisted or was_not_looked_at or (other.record.has_more_outputs and not other.listed):
        return "unknown", f"the record of run {other.record.id} does not list such files"
    return "missing" if holder is old else "extra", ""


def logged_numbers(run: Outcome, name: str | None) -> str:
    """The digest of the metrics in a log file. Empty if it has none."""
    return run.files.output_values.get(name or "", "").partition(":")[0]


def _has_same_numbers(old: Outcome, before: str | None, new: Outcome, after: str | None) -> bool:
    is_known = all(run.record.compares_values for run in (old, new))
    return is_known and logged_numbers(old, before) == logged_numbers(new, after)


def _is_same_but_for_clocks(recorded: Outcome, present: Outcome) -> bool:
    """Whether the metrics.json that is here, with the clocks of the recorded one put in, has that one's hash."""
    if not present.output or not (file := present.output / METRICS_FILE).is_file():
        return False
    if hashlib.sha256(content := file.read_bytes()).hexdigest() != present.files.outputs[METRICS_OUTPUT]:
        return False
    clocks = {name.rpartition(".")[2]: iter(curve) for name, curve in recorded.curves.declared.items()}

    def as_recorded(entry: re.Match[str]) -> str:
        value = next(clocks[entry[2]], None) if entry[2] in clocks and is_clock(entry[2]) else None
        return entry[0] if value is None else f"{entry[1]}{int(value) if entry[3].isdecimal() else value!r}"

    text = _JSON_NUMBER.sub(as_recorded, content.decode(errors="replace"))
    return hashlib.sha256(text.encode()).hexdigest() == recorded.files.outputs[METRICS_OUTPUT]


def _by_timeless_name(run: Outcome, occasions: Sequence[Occasion]) -> dict[str, str]:
    """Names that come out alike, such as those of checkpoints that bear their time, pair up in their order."""
    keys = {name: timeless(name, occasions) for name in sorted(run.files.outputs)}
    uses, seen = Counter(keys.values()), Counter[str]()
    numbered = {}
    for name, key in keys.items():
        seen[key] += 1
        numbered[key if uses[key] == 1 else f"{key}\0{seen[key]}"] = name
    return numbered


def _editor(old: Outcome, before: str | None, new: Outcome, after: str | None) -> str | None:
    """The id of the run whose file was written after it had ended, or may have been removed then."""
    for run, name, other_name in ((old, before, after), (new, after, before)):
        path = name or other_name or ""
        while not name and path and path not in run.edited_later:
            path = posixpath.dirname(path)
        if path in run.edited_later:
            return run.record.id
    return None
