"""`runpack export`: one file with the full bundle, and for a run or a sweep its records, curves, logs and results."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runpack.agent.watcher.notes import Stamp
from runpack.base.errors import RunpackError
from runpack.base.files import chunks_of
from runpack.base.model import Model
from runpack.base.report import Reporter
from runpack.base.walk import Tree
from runpack.bundle import attachments, leases, readers
from runpack.bundle import target as targets
from runpack.bundle.bundle import Bundle
from runpack.bundle.damage import damaged_in_store
from runpack.bundle.readers import Readers
from runpack.credentials import recipe_secrets
from runpack.credentials.scanner import Scanner
from runpack.credentials.secret_values import SHORTEST_CERTAIN
from runpack.job import secrets
from runpack.paths import filetypes
from runpack.recipe.site import Site
from runpack.reproduction import archived_results, experiment, redaction
from runpack.reproduction.archived_results import Choice, ResultList
from runpack.reproduction.experiment import CURVES, FILES, RECORD, Experiment
from runpack.reproduction.redaction import Redactor
from runpack.reproduction.relocation import followed
from runpack.runs import given_secrets
from runpack.runs.files import Files, FileUse, holder_of
from runpack.runs.home import Home
from runpack.runs.record import LIVE_STATES, Record
from runpack.runs.results import curves
from runpack.runs.results.outputs import OUTPUTS_FILE


@dataclass
class Exported:
    subject: Experiment
    results: dict[str, str] = field(default_factory=dict)  # the member of each, by its name
    left_out: dict[str, None] = field(default_factory=dict)  # each is told once, however many points lack it


def export(
    reference: str,
    target: Path,
    home: Home,
    *,
    logs: bool,
    allow_secrets: bool,
    results: Sequence[str] | None = None,
    force: bool = False,
    reporter: Reporter,
) -> Exported:
    """`results` chooses among the files that the run left: None for none, and an empty list for all."""
    targets.check(target, force)
    choice = None if results is None else Choice(results)
    with leases.using(home.store, reporter), home.store.scratch() as scratch:
        subject = experiment.find(reference, home, reporter)
        bundle = subject.bundle
        if subject.outcome and not subject.run:
            raise RunpackError(f"{reference} is an exported archive already", "Copy it.")
        if choice and not subject.run:
            raise RunpackError(f"{reference} is a bundle, so it has no results", "Name a run.")
        packer = _Packer(subject, home, scratch, logs, allow_secrets, reporter)
        if subject.run:
            packer.pack(choice)
        bundle.unpack(reporter)
        _check(bundle, reporter)
        entries = bundle.entries()
        small = sum(not entry.name.startswith("blobs/") for entry in entries)
        entries[small:small] = attachments.entries(packer.attached) if packer.attached else []
        shown_to = bundle.readers & packer.shown_to
        size = sum(entry.content.stat().st_size for entry in entries if isinstance(entry.content, Path))
        with reporter.task(f"Writing {target}", size) as advance:
            targets.write(target, entries, advance, shown_to, force)
    for what in packer.exported.left_out:
        reporter.note(f"not in the archive: {what}")
    if not shown_to.everyone:
        reporter.note(f"{target} is as private as what went into it. To let others read it: chmod a+r {target}")
    return packer.exported


def _check(bundle: Bundle, reporter: Reporter) -> None:
    """An archive may be kept for years, so the store's seals are not taken on trust."""
    if damaged := damaged_in_store(bundle, reporter):
        raise RunpackError(
            f"{damaged[0]} is damaged in the store {bundle.store.root}",
            "If you have the bundle's file, this mends it: runpack verify FILE",
        )


class _Packer:
    """Gathers what an archive has beside its bundle. It holds one point of a sweep in memory at a time."""

    def __init__(
        self, subject: Experiment, home: Home, scratch: Path, with_logs: bool, allow_secrets: bool, reporter: Reporter
    ) -> None:
        self.attached: dict[str, bytes | Path] = {}
        self.exported = Exported(subject)
        self.shown_to: Readers = readers.EVERYONE
        self._whole, self._home, self._scratch, self._reporter = subject, home, scratch, reporter
        self._with_logs, self._allow_secrets = with_logs, allow_secrets
        self._values: set[str] = set()  # of secrets. One point may print what another was given

    def pack(self, choice: Choice | None) -> None:
        assert self._whole.run
        if (record := self._whole.run.record).state in LIVE_STATES:
            follow = f"runpack status {record.id}" if record.points else f"runpack logs -f {record.id}"
            raise RunpackError(f"run {record.id} is still {record.state}", f"Follow it: {follow}")
        if not self._allow_secrets:
            _refuse_frozen_secret(self._whole)
            self._values.update(_declared_secrets(self._whole, self._home))
        for _, subject in self._parts():
            self._find_secrets(subject)
        redactor = Redactor(self._values)
        for part, subject in self._parts():
            self._add_record(part, subject, redactor)
            if not subject.size:
                self._add_files(part, subject, redactor)
                if choice:
                    self._add_results(subject, choice)
        if choice:
            self._list_results(choice)

    def _parts(self) -> Iterator[tuple[str, Experiment]]:
        yield "run", self._whole
        for index in range(self._whole.size):
            yield experiment.part_of(index), self._whole.point(index, self._home, self._reporter)

    def _leave_out(self, what: str) -> None:
        self.exported.left_out[what] = None

    def _new_file(self, name: str) -> Path:
        self.attached[name] = file = self._scratch / str(len(self.attached))
        return file

    def _has_logs(self, record: Record) -> bool:
        if self._with_logs and record.secrets and not (record.masks_secrets or self._allow_secrets):
            self._leave_out(
                f"the logs, which may hold earlier values of {', '.join(record.secrets)}. "
                "If you know that they do not, add --allow-secrets."
            )
            return False
        return self._with_logs

    def _find_secrets(self, subject: Experiment) -> None:
        assert subject.run
        self._values |= _given_secrets(subject)
        if not self._allow_secrets:
            has_logs = self._has_logs(subject.run.record)
            shared = _shared(subject.run.record, has_logs)
            printed = redaction.in_output([shared.failure.output if shared.failure else "", *shared.outputs])
            self._values |= {secret.value for secret in printed}
            self._values |= redaction.in_logs(log for _, log in _logs(subject) if has_logs)

    def _add_record(self, part: str, subject: Experiment, redactor: Redactor) -> None:
        """With its curves, its logs and the listings of its data."""
        assert subject.run and subject.outcome
        self.shown_to &= readers.of(subject.run.folder.record)
        has_logs = self._has_logs(subject.run.record)
        shared = redaction.of_record(_shared(subject.run.record, has_logs), redactor)
        for name in shared.withheld:
            self._leave_out(f"the secret in {name}")
        self._new_file(f"{part}/{RECORD}").write_bytes(shared.to_json())
        curves.save(subject.outcome.curves, saved := self._new_file(f"{part}/{CURVES}"))
        if not self._allow_secrets and redactor.finds(chunks_of(saved)):
            raise RunpackError(
                "a secret of the run is among its metrics", "To export it all the same, add --allow-secrets."
            )
        for name, log in _logs(subject) if has_logs else ():
            if self._values:
                with self._new_file(f"{part}/{name}").open("wb") as copy:
                    redaction.copy_log(log, copy, redactor)
            else:
                self.attached[f"{part}/{name}"] = log
        for known in shared.inputs.values():
            if known.fingerprint and known.fingerprint.files:
                self._leave_out(f"{known.path} ({known.fingerprint})")
            if known.fingerprint and (name := known.fingerprint.listing.member) not in subject.bundle.manifest.members:
                self.attached[name] = subject.listing(known.fingerprint).file

    def _add_files(self, part: str, subject: Experiment, redactor: Redactor) -> None:
        """The lists of what it read and wrote, and its unfrozen code."""
        outcome = subject.ended()
        lists: dict[str, Model] = {OUTPUTS_FILE: outcome.listed} if outcome.listed else {}
        if outcome.used:
            code = _unfrozen_code(subject, self._values, self._allow_secrets, self._leave_out)
            names = {path: f"{part}/unfrozen/{index}" for index, path in enumerate(code)}
            self.attached |= {names[path]: file for path, file in code.items()}
            lists[FILES] = _shared_files(outcome.used, names)
            if any(entry.is_input for entry in outcome.used.entries):
                self._leave_out("the files and models that the run read. `runpack inspect` lists them.")
        for name, listed in lists.items():
            text = redactor.text(listed.to_json(indent=None).decode())
            self._new_file(f"{part}/{name}").write_bytes(os.fsencode(text))

    def _add_results(self, subject: Experiment, choice: Choice) -> None:
        chosen = archived_results.choose(subject, choice, self._reporter)
        values = None if self._allow_secrets else self._values
        archived_results.check(subject, chosen, values, self._reporter)
        point = f"{subject.ended().record.point_index}/" if self._whole.size else ""
        stored_as = {file.name: name for name, file in chosen.items()}  # once, however many links lead to it
        for name, file in chosen.items():
            member = f"{archived_results.FOLDER}/{point}{file.name if file.name in chosen else stored_as[file.name]}"
            self.attached[member] = Path(file.found.location)
            self.exported.results[point + name] = member
            self.shown_to &= readers.of(file.found.location)

    def _list_results(self, choice: Choice) -> None:
        assert self._whole.run
        record = self._whole.run.record
        if choice.unmatched or not self.exported.results:
            raise RunpackError(
                f"run {record.id} has no results{''.join(f' like {line}' for line in list(choice.unmatched)[:1])}",
                f"This lists what it wrote: runpack files {record.id}{'.0' * bool(record.points)}",
            )
        for name in () if self._allow_secrets else record.secrets:
            if not any(_declared_secrets(self._whole, self._home, [name])):
                raise RunpackError(
                    f"the results cannot be searched for the secret {name}, which is not set here or is very short",
                    f"Export {name}, or add --allow-secrets if you know that no result holds it.",
                )
        self.attached[archived_results.LIST] = ResultList(files=self.exported.results).to_json()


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


def _unfrozen_code(
    subject: Experiment, values: set[str], allow_secrets: bool, leave_out: Callable[[str], None]
) -> dict[str, Path]:
    code = {path: copy.file for path, copy in subject.unfrozen_code().items()}
    if allow_secrets:
        return code
    used, scanner, redactor = subject.ended().used or Files(), Scanner({}), Redactor(values)
    for path, file in list(code.items()):
        if used.is_setting(path) or filetypes.is_named_like_credentials(path):
            leave_out(f"{path}, which the run loaded, as it may hold a credential")
            del code[path]
        elif (
            scanner.search(path, chunks_of(file))
            or redactor.finds(chunks_of(file))
            or filetypes.holds_credentials(file)
        ):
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
            yield f"logs/{found.path}", path


def _given_secrets(subject: Experiment) -> set[str]:
    assert subject.run
    found = [*given_secrets.in_record(subject.run.record), *redaction.in_attempts(subject.run.folder)]
    return {secret.value for secret in found}


def _declared_secrets(subject: Experiment, home: Home, names: Sequence[str] = ()) -> Iterator[str]:
    """Their values as of now."""
    assert subject.run
    record = subject.run.record
    for name in names or record.secrets:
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
