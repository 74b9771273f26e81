"""`runpack export`: one file with the full bundle, and for a run its record, results and logs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from runpack.agent.watcher.notes import Stamp
from runpack.base.errors import RunpackError
from runpack.base.files import chunks
from runpack.base.report import Reporter
from runpack.base.walk import Tree
from runpack.bundle import attachments, leases, readers
from runpack.bundle import target as targets
from runpack.bundle.bundle import Bundle
from runpack.bundle.damage import damaged_in_store
from runpack.credentials import recipe_secrets
from runpack.credentials.scanner import Scanner
from runpack.credentials.secret_values import SHORTEST_CERTAIN
from runpack.job import secrets
from runpack.paths import filetypes
from runpack.recipe.site import Site
from runpack.reproduction import experiment, redaction
from runpack.reproduction.experiment import CURVES, FILES, OUTPUTS, RECORD, Experiment
from runpack.reproduction.redaction import Redactor
from runpack.reproduction.relocation import followed
from runpack.runs import given_secrets
from runpack.runs.files import Files, FileUse, holder_of
from runpack.runs.home import Home
from runpack.runs.record import Record
from runpack.runs.results import curves


def export(
    reference: str,
    target: Path,
    home: Home,
    *,
    logs: bool,
    allow_secrets: bool,
    force: bool = False,
    reporter: Reporter,
) -> Experiment:
    targets.check(target, force)
    with leases.using(home.store, reporter), home.store.scratch() as scratch:
        subject = experiment.find(reference, home, reporter)
        bundle = subject.bundle
        if subject.outcome and not subject.run:
            raise RunpackError(f"{reference} is an exported archive already", "Copy it.")
        attached = _attached(subject, home, scratch, logs, allow_secrets, reporter) if subject.run else {}
        bundle.unpack(reporter)
        _check(bundle, reporter)
        entries = bundle.entries()
        small = sum(not entry.name.startswith("blobs/") for entry in entries)
        entries[small:small] = attachments.entries(attached) if attached else []
        shown_to = bundle.readers & (readers.of(subject.run.folder.record) if subject.run else readers.EVERYONE)
        with reporter.task(f"Writing {target}", bundle.manifest.size) as advance:
            targets.write(target, entries, advance, shown_to, force)
    if not shown_to.everyone:
        reporter.note(f"{target} is as private as what went into it. To let others read it: chmod a+r {target}")
    return subject


def _check(bundle: Bundle, reporter: Reporter) -> None:
    """An archive may be kept for years, so the store's seals are not taken on trust."""
    if damaged := damaged_in_store(bundle, reporter):
        raise RunpackError(
            f"{damaged[0]} is damaged in the store {bundle.store.root}",
            "If you have the bundle's file, this mends it: runpack verify FILE",
        )


def _attached(
    subject: Experiment, home: Home, scratch: Path, with_logs: bool, allow_secrets: bool, reporter: Reporter
) -> dict[str, bytes | Path]:
    outcome = subject.ended()
    record = outcome.record
    if not allow_secrets:
        _refuse_frozen_secret(subject)
        if with_logs and record.secrets and not record.masks_secrets:
            with_logs = False
            reporter.note(
                f"not in the archive: the logs, which may hold earlier values of {', '.join(record.secrets)}. "
                "If you know that they do not, add --allow-secrets."
            )
    logs = dict(_logs(subject)) if with_logs else {}
    shared = _shared(record, with_logs)
    values = _given_secrets(subject)
    if not allow_secrets:
        printed = redaction.in_output([shared.failure.output if shared.failure else "", *shared.outputs])
        values |= {*_declared_secrets(subject, home), *(secret.value for secret in printed)}
        values |= redaction.in_logs(logs.values())
    redactor = Redactor(values)
    shared = redaction.of_record(shared, redactor)
    for name in shared.withheld:
        reporter.note(f"not in the archive: the secret in {name}")

    curves.save(outcome.curves, scratch / "curves")
    attached: dict[str, bytes | Path] = {RECORD: shared.to_json(), CURVES: scratch / "curves"}
    if outcome.listed:
        attached[OUTPUTS] = os.fsencode(redactor.text(outcome.listed.to_json(indent=None).decode()))
    if not allow_secrets and redactor.finds(_pieces(attached[CURVES])):
        raise RunpackError(
            "a secret of the run is among its metrics", "To export it all the same, add --allow-secrets."
        )
    if outcome.used:
        code = _unfrozen_code(subject, values, allow_secrets, reporter)
        names = {path: f"run/unfrozen/{index}" for index, path in enumerate(code)}
        attached |= {names[path]: file for path, file in code.items()}
        attached[FILES] = os.fsencode(redactor.text(_shared_files(outcome.used, names).to_json(indent=None).decode()))
    for index, (name, log) in enumerate(logs.items()):
        attached[name] = scratch / str(index) if values else log
        if values:
            with (scratch / str(index)).open("wb") as copy:
                redaction.copy_log(log, copy, redactor)
    for known in shared.inputs.values():
        if known.fingerprint and (name := known.fingerprint.listing.member) not in subject.bundle.manifest.members:
            attached[name] = subject.listing(known.fingerprint).file
    return attached


def _shared(record: Record, with_logs: bool) -> Record:
    """As much of a record as is anyone else's business."""
    private = {binding.name for binding in record.bindings if binding.private}
    changes = {
        # The rest of a site is of use only on its own cluster, and tells where its secrets are kept.
        "site": Site(name=record.site.name, env=record.site.env),
        "inputs": {name: known for name, known in record.inputs.items() if name not in private},
        "failure": record.failure if with_logs else record.failure and record.failure.model_copy(update={"output": ""}),
    }
    return record.model_copy(update=changes)


def _shared_files(used: Files, code: dict[str, str]) -> Files:
    """Of the user's settings and keys only the names, and of the home folder only what the run used."""
    linked = {followed(link, used.links) for link in used.links if used.is_setting(link)}  # as by GNU Stow

    def is_setting(path: str) -> bool:
        return used.is_setting(path) or bool(holder_of(path, linked))

    def shared(entry: FileUse) -> FileUse:
        if entry.is_private or is_setting(entry.path):
            stamp = entry.before and Stamp(min(entry.before.size, 1), 0, 0)
            entry = entry.model_copy(update={"digest": "", "before": stamp, "is_private": True})
        if entry.file_names is not None and (entry.path == used.home or is_setting(entry.path)):
            entry = entry.model_copy(update={"file_names": (), "folder_names": ()})
        return entry

    return used.model_copy(update={"entries": tuple(map(shared, used.entries)), "code": code})


def _unfrozen_code(subject: Experiment, values: set[str], allow_secrets: bool, reporter: Reporter) -> dict[str, Path]:
    code = {path: copy.file for path, copy in subject.unfrozen_code().items()}
    if allow_secrets:
        return code
    used, scanner, redactor = subject.ended().used or Files(), Scanner({}), Redactor(values)
    for path, file in list(code.items()):
        if used.is_setting(path) or filetypes.is_named_like_credentials(path):
            reporter.note(f"not in the archive: {path}, which the run loaded, as it may hold a credential")
            del code[path]
        elif scanner.search(path, _pieces(file)) or redactor.finds(_pieces(file)) or filetypes.holds_credentials(file):
            raise RunpackError(
                f"run {subject.label} loaded {path}, which is not frozen and holds a credential",
                "Build and run it again without that, or export it as it is with --allow-secrets.",
            )
    return code


def _logs(subject: Experiment) -> Iterator[tuple[str, Path]]:
    """The program can write there, and may have left a link to one of the user's files."""
    assert subject.run
    for found in Tree(str(subject.run.folder.log.parent)).walk(follow_links=False):
        path = Path(found.location)
        if path.suffix == ".log" and path.is_file() and not path.is_symlink():
            yield f"run/logs/{found.path}", path


def _given_secrets(subject: Experiment) -> set[str]:
    assert subject.run
    found = [*given_secrets.in_record(subject.ended().record), *redaction.in_attempts(subject.run.folder)]
    return {secret.value for secret in found}


def _declared_secrets(subject: Experiment, home: Home) -> Iterator[str]:
    """Their values as of now."""
    record = subject.ended().record
    for name in record.secrets:
        for site in (home.site, *([record.site] if subject.is_own else [])):
            with contextlib.suppress(RunpackError):
                yield from (
                    value for value in secrets.find([name], site, {}).values() if len(value) >= SHORTEST_CERTAIN
                )


def _refuse_frozen_secret(subject: Experiment) -> None:
    """An archive holds its bundle byte for byte."""
    for location, secret in recipe_secrets.found_in(subject.bundle.recipe):
        raise RunpackError(
            f"the bundle of run {subject.label} has a secret frozen in {'.'.join(map(str, location))} ({secret.name})",
            "Build and run it again without that, or export it as it is with --allow-secrets.",
        )


def _pieces(content: bytes | Path) -> Iterator[bytes]:
    if isinstance(content, bytes):
        yield content
    else:
        with content.open("rb") as stream:
            yield from chunks(stream)
