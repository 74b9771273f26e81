"""What sets each run apart from the others: the parameters that it changed, and its part of their commands."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from runpack.base.regex import Regex
from runpack.recipe.values import as_text
from runpack.runs.projects import origin_of
from runpack.runs.record import Record

Settings = dict[str, str | None]  # None for a word that stands alone

_SETTING = Regex(r"(-{0,2}[^\W\d][\w.-]*)=(.*)", re.DOTALL)
_OPTION = Regex(r"--?[^\W\d][\w.-]*")


def of(records: Sequence[Record]) -> list[Settings]:
    """For each run, the rarest first. Only runs of the same program and project are held against each other."""
    keys = [(origin_of(record).project, _program(origin_of(record).command)) for record in records]
    settings = [_settings(record) for record in records]
    sizes = Counter(keys)
    counts: dict[object, Counter[tuple[str, str | None]]] = defaultdict(Counter)
    for key, own in zip(keys, settings, strict=True):
        counts[key].update(own.items())
    programs = Counter(project for project, _ in sizes)
    found = []
    for record, key, own in zip(records, keys, settings, strict=True):
        asked = {*record.flags.params, *record.point, *_of_words(record.flags.arguments)}
        changed = (item for item in own.items() if item[0] in asked or counts[key][item] < sizes[key])
        program: Settings = {key[1]: None} if programs[key[0]] > 1 else {}
        found.append(program | dict(sorted(changed, key=counts[key].__getitem__)))
    return found


def _program(command: Sequence[str]) -> str:
    """The script or the module that it starts, or else its first word."""
    for before, word in zip(("", *command), command, strict=False):
        if before == "-m" or re.fullmatch(r"[^\s=]+\.(py|sh|slurm|sbatch)", word):
            return word
    return command[0] if command else ""


def _settings(record: Record) -> Settings:
    params = {name: as_text(value) for name, value in (record.params | record.point).items()}
    words = _of_words([*origin_of(record).command, *record.flags.arguments])
    # A template's value is among the parameters.
    return (
        {name: value for name, value in words.items() if "${{" not in f"{name}{value}"} | params | record.flags.params
    )


def _of_words(words: Sequence[str]) -> Settings:
    """`--lr 3`, `--lr=3` and `lr=3` each give a name and a value."""
    settings: Settings = {}
    option = None
    for word in words:
        if pair := _SETTING.fullmatch(word):
            settings[pair[1]], option = pair[2], None
        elif _OPTION.fullmatch(word):
            settings[word], option = None, word
        elif option:
            settings[option], option = word, None
        else:
            settings[word] = None
    return settings
