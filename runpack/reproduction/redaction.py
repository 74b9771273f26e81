"""Takes a run's secrets out of what an archive holds of it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import urllib.parse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from runpack.agent.task_group import JobSpec
from runpack.base.errors import RunpackError
from runpack.base.files import chunks_of
from runpack.bundle.manifest import parse_saved
from runpack.credentials import secret_values
from runpack.credentials.secret_values import SHORTEST_CERTAIN, Secret
from runpack.reproduction.withheld import MARK, option_of
from runpack.runs import given_secrets
from runpack.runs.folder import RunFolder
from runpack.runs.record import Record

_MOST_IN_LOGS = 1000
_SEAM = 8192  # bytes that two pieces of a log share, so that a secret on their seam is seen whole
# runpack's own words, which a password such as "main" must leave as they are.
_OWN_FIELDS = {"id", "bundle", "sha256", "method", "executor", "state", "kind", "launcher", "step", "cause", "outcome"}
_OWN_FIELDS |= {"secrets", "name", "runpack_version", "time", "mem", "job_id", "parent", "reproduces"}
_KEYED_BY_TEXT = {"globs", "outputs", "output_values", "metrics"}
_USERS_FIELDS = {"params", "point", "env", "paths", *_KEYED_BY_TEXT}  # their keys are the user's too


class Redactor:
    """Replaces values by the mark, also in the spellings that programs print them in."""

    def __init__(self, values: Iterable[str]) -> None:
        spellings = {os.fsencode(spelling) for value in values for spelling in _spellings(value)}
        self._spellings = sorted(spellings, key=len, reverse=True)

    @classmethod
    def of(cls, *records: Record) -> Redactor:
        """For what is shown of these runs, since that gets pasted and passed on."""
        return cls(secret.value for record in records for secret in given_secrets.in_record(record))

    def text(self, text: str) -> str:
        return os.fsdecode(b"".join(self.stream([os.fsencode(text)])))

    def finds(self, pieces: Iterable[bytes]) -> bool:
        """Whether a value that is too long to occur by chance is there."""
        certain = [spelling for spelling in self._spellings if len(spelling) >= SHORTEST_CERTAIN]
        return any(spelling in window for window in _windows(pieces) for spelling in certain) if certain else False

    def stream(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        longest, rest = max(map(len, self._spellings), default=0), b""
        for piece in pieces:
            rest += piece
            done, rest = self._replace(rest, max(len(rest) - longest, 0))
            yield done
        yield self._replace(rest, len(rest))[0]

    def _replace(self, text: bytes, until: int) -> tuple[bytes, bytes]:
        """The start of `text`, with the values replaced that begin before `until`, and the rest of it."""
        parts, position = [], 0
        if present := [spelling for spelling in self._spellings if spelling in text]:
            for found in re.finditer(b"|".join(map(_pattern, present)), text):
                if found.start() >= until:
                    break
                parts += [text[position : found.start()], MARK.encode()]
                position = found.end()
        end = max(position, until)
        return b"".join([*parts, text[position:end]]), text[end:]


def in_attempts(folder: RunFolder) -> Iterator[Secret]:
    """Those that each attempt was started with. The record has only the last one's site."""
    for file in folder.private.glob(f"attempt-*/{folder.settings.name}"):
        with contextlib.suppress(ValueError, KeyError):  # cut short, or with its steps in the files below
            for group in JobSpec.read(file).groups:
                yield from secret_values.in_words(group.command)
                yield from secret_values.in_words([f"{name}={value}" for name, value in group.variables.items()])
    for part in ("command", "variables"):
        for file in folder.private.glob(f"attempt-*/*.{part}"):
            yield from secret_values.in_words(os.fsdecode(file.read_bytes()).split("\0"))


def in_output(texts: Iterable[str]) -> Iterator[Secret]:
    """Those that a program printed. A plain word after `token:` is more likely a piece of a sentence."""
    for secret in (found for text in texts for found in secret_values.in_text(text)):
        is_word = secret.value.isalpha() and secret.value[1:].islower() and not re.search("(?i)passw", secret.name)
        if secret.is_certain and not is_word:
            yield secret


def in_stream(pieces: Iterable[bytes]) -> Iterator[Secret]:
    return in_output(map(os.fsdecode, _windows(pieces)))


def in_logs(logs: Iterable[Path]) -> set[str]:
    values = set()
    for log in logs:
        for secret in in_stream(chunks_of(log)):
            values.add(secret.value)
            if not secret.is_whole or len(values) > _MOST_IN_LOGS:
                what = f"over {_MOST_IN_LOGS:,} credentials" if secret.is_whole else secret.name
                raise RunpackError(
                    f"{log} holds {what}, which cannot be taken out",
                    "Leave the logs out with --no-logs, or export them as they are with --allow-secrets.",
                )
    return values


def copy_log(log: Path, target: IO[bytes], redactor: Redactor) -> None:
    target.writelines(redactor.stream(chunks_of(log)))


def of_record(record: Record, redactor: Redactor) -> Record:
    """The record without those values, naming the flags and variables that had them."""

    def cleaned(value: Any, field: str, is_users: bool) -> Any:
        if isinstance(value, dict):
            is_users = is_users or field in _USERS_FIELDS
            return {
                redactor.text(key) if field in _KEYED_BY_TEXT else key: cleaned(item, key, is_users)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [cleaned(item, field, is_users) for item in value]
        if isinstance(value, str) and (is_users or field not in _OWN_FIELDS):
            return redactor.text(value)
        is_pin = is_users and isinstance(value, int | float) and redactor.text(str(value).removesuffix(".0")) == MARK
        return MARK if is_pin else value

    result = parse_saved(Record, json.dumps(cleaned(record.model_dump(), "", False)).encode(), "the archived record")
    return result.model_copy(update={"withheld": tuple(dict.fromkeys(_marked(result)))})


def _marked(record: Record) -> Iterator[str]:
    flags = record.flags
    places = {"--set": flags.params, "--env": flags.env, "--path": flags.paths, "site env": record.site.env}
    for place, settings in places.items():
        yield from (f"{place} {name}" for name, text in settings.items() if MARK in text)
    for index, word in enumerate(flags.arguments):
        if MARK in word:
            yield f"-- {option_of(flags.arguments, index) or word.partition('=')[0]}"
    yield from (f"--sbatch {option.partition('=')[0]}" for option in flags.resources.sbatch if MARK in option)


def _spellings(value: str) -> set[str]:
    raw = os.fsencode(value)
    escaped = [json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1], repr(value)[1:-1]]
    escaped += [shlex.quote(value).removeprefix("'").removesuffix("'"), value.replace("'", "''")]
    in_urls = [urllib.parse.quote(raw), urllib.parse.quote(raw, ""), urllib.parse.quote_plus(raw)]
    lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= SHORTEST_CERTAIN]
    return {value, *escaped, *in_urls, urllib.parse.unquote(value), *lines} - {""}


def _pattern(spelling: bytes) -> bytes:
    if len(spelling) >= SHORTEST_CERTAIN:
        return re.escape(spelling)
    return rb"(?<![A-Za-z0-9])(?<!\d\.)%s(?![A-Za-z0-9])" % re.escape(spelling)


def _windows(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """A stream as texts that overlap, and end with a whole line or word where there is one."""
    rest = b""
    for piece in pieces:
        text = rest + piece
        floor = max(len(text) - _SEAM, 0)
        end = text.rfind(b"\n", floor) + 1 or text.rfind(b" ", floor) + 1 or len(text)
        if len(text) > 2 * _SEAM:
            yield text[:end]
            text = text[end - _SEAM :]
        rest = text
    yield rest
