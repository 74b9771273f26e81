"""What differs between two bundles or runs, topic by topic."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from runpack.base.files import is_within
from runpack.base.model import Model
from runpack.bundle.bundle import Bundle
from runpack.bundle.fingerprint import Changes, Fingerprint, changed_files
from runpack.freeze.build_report import git_summary
from runpack.recipe.frozen import Config
from runpack.recipe.values import as_text, plain
from runpack.reproduction import patch
from runpack.reproduction.experiment import Experiment
from runpack.reproduction.file_results import Outcome
from runpack.reproduction.redaction import Redactor
from runpack.reproduction.verdict import Comparison
from runpack.reproduction.withheld import stands_for
from runpack.runs import hub
from runpack.runs.files import UNDECLARED, holder_of
from runpack.runs.record import LIVE_STATES, Record

_NAMED = 3  # in a summary


class Difference(Model):
    topic: str
    summary: str
    details: tuple[str, ...] = ()
    patch: str = ""


def drift(old: Experiment, new: Experiment) -> list[Difference]:
    """All that went into them. What only a run has is compared only with another run's."""
    records = (old.outcome.record, new.outcome.record) if old.outcome and new.outcome else None
    found = [*_of_bundles(old, new)] if old.bundle.id != new.bundle.id else []
    found += _keyed("params", _params(old), _params(new))
    found += _keyed("env", _env(old), _env(new))
    found += _keyed("command", _command(old), _command(new))
    found += _data(old, new)
    if records:
        found += _of_runs(*records)
    if not found and old.bundle.id != new.bundle.id:
        summary = f"{old.bundle.id[:12]} -> {new.bundle.id[:12]}, in the recipe's text or another detail"
        found.append(Difference(topic="bundle", summary=summary))
    masked = Redactor.of(*(side.outcome.record for side in (old, new) if side.outcome)).text
    return [
        each.model_copy(update={"summary": masked(each.summary), "details": tuple(map(masked, each.details))})
        for each in found
    ]


def of_results(comparison: Comparison, old: Record, new: Record) -> Iterator[Difference]:
    if old.state not in LIVE_STATES and new.state not in LIVE_STATES:
        yield from _keyed("ending", {"state": old.state}, {"state": new.state})
    parted = {name: result for name, result in comparison.metrics.items() if result.first_difference}
    if parted:
        yield _listing("metrics", [f"{name}: {result}" for name, result in parted.items()])
    if files := [f"{how}: {name}" for name, how in comparison.files.items() if how != "same"]:
        yield _listing("outputs", files)


def _of_bundles(old: Experiment, new: Experiment) -> Iterator[Difference]:
    if changed := list(patch.of_code(old.bundle, new.bundle)):
        summary = _listing("code", [name for name, _ in changed]).summary
        yield Difference(topic="code", summary=summary, patch="".join(text for _, text in changed))
    manifests, recipes = (old.bundle.manifest, new.bundle.manifest), (old.bundle.recipe, new.bundle.recipe)
    if not changed and len({tuple(root.times for root in manifest.code) for manifest in manifests}) > 1:
        yield Difference(topic="times", summary="the files are the same, and their modification times differ")
    yield from _keyed("git", *({root.name: git_summary(root.git) for root in m.code} for m in manifests))
    yield from _keyed("packages", *(manifest.image.packages for manifest in manifests))
    yield from _keyed("image", *(_image(side) for side in (old, new)))
    texts = [{name: _text(config) for name, config in recipe.configs.items()} for recipe in recipes]
    if names := [name for name in texts[0] | texts[1] if texts[0].get(name) != texts[1].get(name)]:
        patches = (patch.of_file(f"config/{name}", texts[0].get(name), texts[1].get(name)) for name in names)
        yield Difference(topic="config", summary=", ".join(names), patch="".join(patches))
    yield from _keyed("paths", *({path.name: f"{path.path} ({path.kind})" for path in m.paths} for m in manifests))
    yield from _keyed("resources", *({k: as_text(v) for k, v in recipe.resources if v} for recipe in recipes))
    others = {"name", "workdir", "secrets", "requeue", "stall_limit", "max_parallel", "metrics", "compare"}
    if recipes[0].workdir != recipes[1].workdir and {*_places(old.bundle)} & {*_places(new.bundle)}:  # a checkout
        others -= {"workdir", "name"}
    yield from _keyed("recipe", *({k: as_text(v) for k, v in r.model_dump(include=others).items()} for r in recipes))


def _places(bundle: Bundle) -> Iterator[str]:
    """All names of its working folder."""
    for root in bundle.manifest.code:
        for top in (point for point in root.mount_points if is_within(bundle.recipe.workdir, point)):
            yield from (point + bundle.recipe.workdir[len(top) :] for point in root.mount_points)


def _of_runs(old: Record, new: Record) -> Iterator[Difference]:
    if old.shape != new.shape:
        summary = _listing("shape", _changed(dict(old.shape), dict(new.shape))).summary
        if old.shape.world_size != new.shape.world_size:
            summary = (
                f"world size {old.shape.world_size} -> {new.shape.world_size} ({summary}). "
                "Unless the program makes up for it, that changes the global batch size"
            )
        yield Difference(topic="shape", summary=summary)
    for record in (old, new):
        if record.code_changes.count:
            summary = f"edited in the folder of run {record.id}, between its attempts"
            yield Difference(topic="code", summary=summary, details=tuple(record.code_changes.lines()))
    yield from _keyed("globs", *({k: " ".join(found) for k, found in r.globs.items()} for r in (old, new)))
    yield from _keyed("start", *({"continues": record.parent} for record in (old, new)))
    yield from _keyed("runtime", *(_runtime(record) for record in (old, new)))
    if old.hardware and new.hardware:
        yield from _keyed("hardware", _hardware(old), _hardware(new))
        yield from _keyed("network", _network(old), _network(new))
        yield from _keyed("hub", *({k: " ".join(used) for k, used in r.hub_revisions.items()} for r in (old, new)))
        yield from _keyed("history", *({"attempts": len(record.attempts)} for record in (old, new)))


def _data(old: Experiment, new: Experiment) -> Iterator[Difference]:
    before, after = _fingerprints(old), _fingerprints(new)
    for name in sorted(before.keys() & after.keys()):
        first, second = before[name], after[name]
        if first and second and first.listing != second.listing:
            # What the first run did to a file is no drift, and the second could not start with what it replaced.
            written = old.outcome and new.outcome and old.outcome.record.written.get(name)
            is_repeat = written and new.outcome and new.outcome.record.reproduces
            replaced = set(written.replaced if written and is_repeat else ())
            changed = changed_files(old.listed(first), new.listed(second))
            if (found := Changes.of(c for c in changed if c[0] not in replaced or c[1] != "removed")).count:
                summary = f'"{name}" {found.summary()} (now {second})'
                yield Difference(topic="data", summary=summary, details=tuple(found.lines()))
        elif bool(first) != bool(second):
            yield Difference(topic="data", summary=f'"{name}": {first or "unknown"} -> {second or "unknown"}')
    if old.outcome and new.outcome and (found := Changes.of(_read_differently(old.outcome, new.outcome))).count:
        yield Difference(topic="data", summary=f'"{UNDECLARED}" {found.summary()}', details=tuple(found.lines()))
    for record in (side.outcome.record for side in (old, new) if side.outcome):
        for name, known in record.inputs.items():
            if known.since_submission.count:
                summary = f'"{name}" changed while run {record.id} was queued or running'
                yield Difference(topic="data", summary=summary, details=tuple(known.since_submission.lines()))
            if known.since_original.count:
                summary = f'"{name}" {known.since_original.summary()}'
                yield Difference(topic="data", summary=summary, details=tuple(known.since_original.lines()))


def _read_differently(old: Outcome, new: Outcome) -> Iterator[tuple[str, str]]:
    """Of the files that both read and no fingerprint covers. A reproduction has its own record of those."""
    if not (old.used and new.used) or new.record.reproduces == old.record.id:
        return
    both = [name for name, known in old.record.inputs.items() if known.fingerprint and name in new.record.inputs]
    listed = {binding.path for binding in old.record.bindings if binding.name in both and binding.path}
    earlier = {entry.path: entry for entry in old.used.entries if entry.is_input and not entry.files}
    for entry in new.used.entries:
        if not (entry.is_input and (known := earlier.get(entry.path))) or holder_of(entry.path, listed):
            continue
        place = new.used.on_host(entry.path)
        if how := None if hub.parse(entry.path) or "/__pycache__/" in entry.path else known.change_to(entry):
            yield place, how
        if known.file_names is not None and entry.file_names is not None:
            before, after = (
                {*use.file_names, *use.folder_names} for use in (known, entry) if use.file_names is not None
            )
            yield from ((f"{place}/{name}", "added" if name in after else "removed") for name in sorted(before ^ after))


def _fingerprints(side: Experiment) -> dict[str, Fingerprint | None]:
    if side.outcome:
        return {name: known.fingerprint for name, known in side.outcome.record.inputs.items()}
    return {path.name: path.fingerprint for path in side.bundle.manifest.paths if path.fingerprint}


def _params(side: Experiment) -> dict[str, str]:
    """As written, and not as rendered, where a default may hold the run's own id."""
    recipe, record = side.bundle.recipe, side.outcome and side.outcome.record
    values = {**recipe.params, **recipe.sweep, **({**record.flags.params, **record.point} if record else {})}
    return {name: as_text(value) for name, value in values.items()}


def _env(side: Experiment) -> dict[str, str]:
    recipe, record = side.bundle.recipe, side.outcome and side.outcome.record
    of_steps = {f"{name} in {step.name}": value for step in recipe.steps for name, value in step.env.items()}
    return recipe.env | of_steps | ({**record.site.env, **record.flags.env} if record else {})


def _command(side: Experiment) -> dict[str, str | None]:
    found: dict[str, str | None] = {
        step.name: shlex.join([step.launcher, *step.launcher_options, *step.command])
        + (f" when {step.when}" if step.when else "")
        + (f" on {step.nodes} node(s)" if step.nodes else "")
        + (" in the background" if step.background else "")
        for step in side.bundle.recipe.steps
    }
    if script := side.bundle.recipe.script:
        found["script"] = f"{script.path or 'a text'} ({hashlib.sha256(os.fsencode(script.text)).hexdigest()[:12]})"
    if flags := side.outcome and side.outcome.record.flags:
        found |= {"arguments": shlex.join(flags.arguments) or None, "--launcher": flags.launcher, "--step": flags.step}
    return found


def _image(side: Experiment) -> dict[str, str]:
    image = side.bundle.manifest.image
    facts = {"source": image.source, "architecture": image.architecture, "python": image.python_version}
    blobs = {"base": image.base, **{f"layer {layer.name}": layer.blob for layer in image.layers}}
    blobs |= {f"container {name}": guest.base for name, guest in side.bundle.manifest.containers.items()}
    return facts | {name: blob.sha256[:12] for name, blob in blobs.items()} | image.env


def _runtime(record: Record) -> dict[str, str]:
    facts = {"container": record.runtime, "executor": record.executor, "runpack": record.runpack_version}
    return facts | {"site": record.site.name}


def _hardware(record: Record) -> dict[str, str]:
    def among_nodes(values: Iterable[object]) -> str:
        return ", ".join(sorted({str(value) for value in values if value}))

    nodes = record.hardware
    found = {key: among_nodes(getattr(node, key) for node in nodes) for key in ("cpu", "cpus", "driver", "kernel")}
    return found | {"gpus": among_nodes(gpu for node in nodes for gpu in node.gpus)}


def _network(record: Record) -> dict[str, str]:
    chosen = ", ".join(sorted({choice.network for choice in record.network.nccl}))
    return record.network.variables | ({"NCCL's choice": chosen} if chosen else {})


def _text(config: Config) -> bytes:
    text = config.text if config.text is not None else json.dumps(plain(config.data), indent=2) + "\n"
    return text.encode(errors="replace")


def _keyed(topic: str, *sides: Mapping[str, Any]) -> list[Difference]:
    return [_listing(topic, lines)] if (lines := _changed(*sides)) else []


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    def shown(value: Any) -> Any:
        return "(none)" if value in (None, "") else value

    return [
        f"{key}: {shown(old.get(key))} -> {shown(new.get(key))}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
        and not (stands_for(old.get(key), new.get(key)) or stands_for(new.get(key), old.get(key)))
    ]


def _listing(topic: str, lines: list[str]) -> Difference:
    if len(lines) <= _NAMED:
        return Difference(topic=topic, summary="; ".join(lines))
    return Difference(
        topic=topic, summary=f"{'; '.join(lines[:_NAMED])}; and {len(lines) - _NAMED:,} more", details=tuple(lines)
    )
