"""`runpack export`: one file with the full bundle, and for a run its record, results and logs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from runpack.bundle import archive, attachments, leases
from runpack.bundle.bundle import Bundle
from runpack.capture.secrets import Scanner
from runpack.capture.walk import Tree
from runpack.errors import RunpackError
from runpack.execute import secrets
from runpack.home import Home
from runpack.recipe.site import Site
from runpack.report import Reporter
from runpack.runs.metrics import SavedCurves
from runpack.workflows import experiment, verify
from runpack.workflows.experiment import CURVES, RECORD, Experiment

_LISTED = 10


def export(
    reference: str, target: Path, home: Home, *, logs: bool, allow_secrets: bool, reporter: Reporter
) -> Experiment:
    archive.check_target(target)
    with leases.using(home.store, reporter):
        subject = experiment.find(reference, home)
        bundle = subject.bundle
        if subject.outcome and not subject.run:
            raise RunpackError(f"{reference} is an exported archive already", "Copy it.")
        attached = _attached(subject, logs) if subject.run else {}
        if subject.run and not allow_secrets:
            _refuse_secrets(subject, attached, home, reporter)
        bundle.unpack(reporter)
        _check(bundle, reporter)
        entries = bundle.entries()
        small = sum(not entry.name.startswith("blobs/") for entry in entries)
        entries[small:small] = attachments.entries(attached) if attached else []
        with reporter.task(f"Writing {target}", bundle.manifest.size) as advance:
            archive.write(target, entries, advance)
    return subject


def _check(bundle: Bundle, reporter: Reporter) -> None:
    """An archive may be kept for years, so the store's seals are not taken on trust."""
    if damaged := verify.in_store(bundle, reporter):
        raise RunpackError(
            f"{damaged[0]} is damaged in the store {bundle.store.root}",
            "If you have the bundle's file, this mends it: runpack verify FILE",
        )


def _attached(subject: Experiment, logs: bool) -> dict[str, bytes | Path]:
    outcome = subject.ended()
    record = outcome.record
    # The rest of a site is of use only on its own cluster, and tells where its secrets are kept.
    shared = record.model_copy(update={"site": Site(name=record.site.name, env=record.site.env)})
    if not logs and shared.failure:
        shared = shared.model_copy(update={"failure": shared.failure.model_copy(update={"output": ""})})
    attached: dict[str, bytes | Path] = {RECORD: shared.to_json(), CURVES: SavedCurves(curves=outcome.curves).to_json()}
    attached |= dict(_logs(subject)) if logs else {}
    for known in record.inputs.values():
        if known.fingerprint and (name := known.fingerprint.listing.member) not in subject.bundle.manifest.members:
            attached[name] = subject.listing(known.fingerprint).file
    return attached


def _logs(subject: Experiment) -> Iterator[tuple[str, Path]]:
    """The program can write there, and may have left a link to one of the user's files."""
    assert subject.run
    for found in Tree(str(subject.run.folder.log.parent)).walk(follow_links=False):
        path = Path(found.location)
        if path.suffix == ".log" and path.is_file() and not path.is_symlink():
            yield f"run/logs/{found.path}", path


def _refuse_secrets(subject: Experiment, attached: Mapping[str, bytes | Path], home: Home, reporter: Reporter) -> None:
    record, values = subject.ended().record, dict[str, str]()
    for name in record.secrets:
        for site in (home.site, *([record.site] if subject.is_own else [])):
            with contextlib.suppress(RunpackError):
                values |= secrets.find([name], site, {})
        if name not in values:
            reporter.warn(f"the secret {name} is not set, so the logs cannot be searched for its value.")
    scanner = Scanner(values)
    for name, content in attached.items():
        scanner.scan(name, content) if isinstance(content, bytes) else scanner.scan_file(content)
    if findings := scanner.findings:
        lines = "".join(f"\n  {label}:{line}: {kind}" for label, line, kind in findings[:_LISTED])
        raise RunpackError(
            f"the archive would hold a credential:{lines}",
            "Leave the logs out with --no-logs, or export them as they are with --allow-secrets.",
        )
