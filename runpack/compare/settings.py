"""What went into a run, as named values that can stand in columns beside those of other runs."""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from runpack.base.regex import Regex
from runpack.bundle.bundle import Bundle
from runpack.bundle.path_kinds import kind_of
from runpack.recipe.values import as_text
from runpack.reproduction.experiment import Experiment
from runpack.reproduction.redaction import Redactor
from runpack.runs import hub
from runpack.runs.files import Files
from runpack.runs.record import Record

_OPTION = Regex(r"--?([A-Za-z][^\s=]*)(?:=(.*))?", re.DOTALL)
_OVERRIDE = Regex(r"[+~]{0,2}([A-Za-z_][\w./@-]*)=(.*)", re.DOTALL)  # Hydra's, or a variable after `env`
_MOST_READ = 50
_MOST_PACKAGES = 3  # that get a column each


class Key(NamedTuple):
    kind: str  # one of KINDS
    name: str


# In the order of the columns. Those from `data` on are not known of every run, such as one that has yet to start.
KINDS = ("param", "argument", "variable", "path", "start", "code", "shape", "image", "data", "model", "hardware")
_OBSERVED = KINDS[KINDS.index("data") :]
_COMMIT, _CODE, _IMAGE = Key("code", "commit"), Key("code", "code"), Key("image", "image")


class Settings(NamedTuple):
    values: dict[Key, str]
    packages: Mapping[str, str]  # shared by the runs that have the same


def settings_of(subject: Experiment) -> Settings:
    """Secrets are masked, since tables and plots get passed on."""
    assert subject.outcome
    record, bundle = subject.outcome.record, subject.bundle
    found: dict[str, Mapping[str, str | None]] = {
        "param": _params(record, bundle),
        "argument": _arguments(record, bundle),
        "variable": _variables(record, bundle),
        "path": _paths(record, bundle),
        "start": {"continues": record.parent, "only step": record.flags.step},
        "code": _code(record, bundle),
        "shape": {"shape": str(record.shape), "gpus per node": str(record.shape.gpus_per_node)},
        "image": _image(bundle),
        "data": _data(record, subject.outcome.used),
        "model": {name: " ".join(each[:8] for each in used) for name, used in record.hub_revisions.items()},
        "hardware": {"gpu": ", ".join(sorted({gpu for node in record.hardware for gpu in node.gpus})) or None},
    }
    redactor = Redactor.of(record)
    values = {
        Key(kind, sys.intern(name)): sys.intern(redactor.text(text) if kind in KINDS[:4] else text)
        for kind, named in found.items()
        for name, text in named.items()
        if text is not None
    }
    return Settings(values, _shared(tuple(bundle.manifest.image.packages.items())))


@functools.lru_cache(maxsize=64)
def _shared(packages: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {sys.intern(name): sys.intern(version) for name, version in packages}


def differing(runs: Sequence[Settings]) -> dict[Key, list[str | None]]:
    """The settings that tell these runs apart, each with its value for every run."""
    holders = Counter(key for run in runs for key in run.values)
    variants = Counter(key for key, _ in {item for run in runs for item in run.values.items()})
    packages = _packages(runs)
    columns: dict[Key, list[str | None]] = {}
    for key in sorted(holders, key=lambda key: KINDS.index(key.kind)):
        if key == _IMAGE and len(packages) <= _MOST_PACKAGES:
            columns |= packages
        if variants[key] > 1 or (holders[key] < len(runs) and key.kind not in _OBSERVED):
            cells = [run.values.get(key) for run in runs]
            if not _follows(cells, [columns[other] for other in _explaining(key, columns)]):
                columns[key] = cells
    return columns


def _explaining(key: Key, columns: Iterable[Key]) -> list[Key]:
    """The columns that may say the same as this one, in better words."""
    if key == _CODE:
        return [other for other in columns if other == _COMMIT]
    if key == _IMAGE:
        return [other for other in columns if other.kind == "image"]
    if key.kind == "param" and "." in key.name:  # a mapping that has a name
        return [other for other in columns if other == Key("param", key.name.partition(".")[0])]
    return []


def _follows(cells: Sequence[str | None], others: Sequence[Sequence[str | None]]) -> bool:
    """Whether runs that agree in `others` always agree in `cells` too."""
    return bool(others) and len(set(zip(*others, cells, strict=True))) == len(set(zip(*others, strict=True)))


def _packages(runs: Sequence[Settings]) -> dict[Key, list[str | None]]:
    distinct = {id(run.packages): run.packages for run in runs}.values()
    names = sorted({name for packages in distinct for name in packages})
    changed = (name for name in names if len({packages.get(name) for packages in distinct}) > 1)
    return {Key("image", name): [run.packages.get(name) for run in runs] for name in changed}


def _params(record: Record, bundle: Bundle) -> dict[str, str]:
    """Defaults are as written, since a rendered one may hold the run's own id."""
    given = {name: record.params.get(name, text) for name, text in record.flags.params.items()}
    values = {**bundle.recipe.params, **given, **record.point}
    for name, config in bundle.recipe.configs.items():
        values[name if name not in values else f"{name} config"] = config.data or _digest([config.text])
    return dict(pair for name, value in values.items() for pair in _flat(name, value))


def _flat(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if not isinstance(value, dict) or not value:
        yield name, as_text(value)
        return
    if has_name := isinstance(value.get("name"), str):
        yield name, str(value["name"])
    for key, item in value.items():
        if not (has_name and key == "name"):
            yield from _flat(f"{name}.{key}", item)


def _arguments(record: Record, bundle: Bundle) -> dict[str, str | None]:
    """An option that is given twice has both values, since only the program knows which one counts."""
    found: dict[str, list[str]] = {}
    steps, script = bundle.recipe.steps, bundle.recipe.script
    for step in steps:
        prefix = f"{step.name}: " * (len(steps) > 1)
        words = [script.path or "script", *step.command[1:]] if script else [*step.command]
        more = record.flags.arguments if step is steps[-1] else ()
        named = [*_named([*words, *more]), *_named(step.launcher_options)]
        for name, value in [*named, ("launcher", record.flags.launcher or step.launcher)]:
            found.setdefault(prefix + name, []).append(value)
    return {name: (" " if name.endswith("command") else ", ").join(values) for name, values in found.items()}


def _named(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The options of a command line with their values, and its other words under `command`."""
    is_taken = False
    for word, following in itertools.zip_longest(words, words[1:]):
        if is_taken:
            is_taken = False
        elif option := _OPTION.fullmatch(word):
            is_taken = option[2] is None and following is not None and not _OPTION.fullmatch(following)
            yield option[1], following if is_taken else "yes" if option[2] is None else option[2]
        elif override := _OVERRIDE.fullmatch(word):
            yield override[1], override[2]
        else:
            yield "command", word


def _variables(record: Record, bundle: Bundle) -> dict[str, str]:
    of_steps = {name: value for step in bundle.recipe.steps for name, value in step.env.items()}
    given = record.shell_variables | record.site.env | bundle.recipe.env | of_steps | record.flags.env
    return {f"${name}": value for name, value in given.items()}


def _paths(record: Record, bundle: Bundle) -> dict[str, str]:
    inputs = {path.name: path.path for path in bundle.manifest.paths if kind_of(path).is_input}
    return inputs | record.flags.paths


def _code(record: Record, bundle: Bundle) -> dict[str, str | None]:
    manifest, script = bundle.manifest, bundle.recipe.script
    states = [root.git for root in manifest.code if root.git and root.git.commit]
    parts = [*(root.tar.sha256 for root in manifest.code), *(file.blob.sha256 for file in manifest.files)]
    return {
        _COMMIT.name: " ".join(f"{git.commit:.7}{'+' * git.dirty}" for git in states) or None,
        _CODE.name: _digest([*parts, script and script.text]),
        "edited between attempts": "yes" if record.code_changes.count else None,
    }


def _image(bundle: Bundle) -> dict[str, str]:
    image = bundle.manifest.image
    blobs = [blob.sha256 for blob in bundle.manifest.image_blobs]
    return {"python": image.python_version, _IMAGE.name: _digest([*blobs, sorted(image.env.items())])}


def _data(record: Record, used: Files | None) -> dict[str, str]:
    """The content of its declared inputs, and of the first other files that it read and did not write."""
    inputs = [b for b in record.watched if kind_of(b).is_input or not (used or b.name in record.written)]
    known = {binding.name: record.inputs[binding.name].fingerprint for binding in inputs}
    found = {f"data in {name}": digest.listing.sha256[:7] for name, digest in known.items() if digest}
    declared = tuple(f"{point}/" for binding in inputs for point in binding.mount_points)
    read = (
        entry
        for entry in (used.entries if used else ())
        if entry.is_input and entry.digest and not entry.is_written and not f"{entry.path}/".startswith(declared)
        if used and not (used.is_cache(entry.path) or hub.parse(entry.path))
    )
    digests = {entry.path: entry.digest.partition("@")[0] for entry in itertools.islice(read, _MOST_READ)}
    return found | {f"data in {path}": digest.rpartition(":")[2][:7] for path, digest in digests.items()}


def _digest(parts: Sequence[object]) -> str:
    return hashlib.sha256(os.fsencode(ascii(parts))).hexdigest()[:7]
