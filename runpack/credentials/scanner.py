"""Finding credentials in what is about to be frozen. A finding stops a build, so the rules are narrow."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from runpack.base.errors import RunpackError
from runpack.base.files import chunks
from runpack.base.regex import Regex
from runpack.base.report import counted

_SHORTEST_DECLARED = 8  # a shorter value, such as "true", occurs by chance
_OVERLAP = 4096  # between the pieces of a large file, so that a token on a seam is seen whole
_LISTED = 20


def _token(prefix: str, body: str) -> Regex[bytes]:
    # The look-behind comes second because `re` is fast only on a pattern that starts with plain text.
    return Regex(rf"{prefix}(?<![A-Za-z0-9+]{prefix})({body})(?![A-Za-z0-9+(])".encode())


_FORMATS = {
    "a Hugging Face token": _token("hf_", r"[A-Za-z0-9]{34}"),
    "a GitHub token": _token("gh", r"[pousr]_[A-Za-z0-9]{36}"),
    "a fine-grained GitHub token": _token("github_pat_", r"\w{82}"),
    "a GitLab token": _token("glpat-", r"[\w-]{20,}"),
    "an AWS access key": _token("A[KS]IA", r"[A-Z2-7]{16}"),
    "a Google API key": _token("AIza", r"[\w-]{35}"),
    "an OpenAI or Anthropic key": _token("sk-", r"(?:proj|svcacct|admin|ant)-[\w-]{80,}|[A-Za-z0-9]{48}"),
    "a Slack token": _token("xox", r"[abpr]-\d{8,}-[A-Za-z0-9-]{20,}"),
    "a PyPI token": _token("pypi-AgE", r"[\w-]{50,}"),
    "a Weights & Biases key": Regex(rb"WANDB_API_KEY\W{1,8}([0-9a-f]{40})\b"),
    "a Weights & Biases login": Regex(rb"wandb[. ]login\W{1,4}(?:key\W{1,4})?([0-9a-f]{40})\b"),
    # A header alone is in every program that parses keys, so key material has to follow it.
    "a private key": Regex(
        rb"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])+(?:[\w-]+: [^\n]{1,80}\n\s*){0,4}([A-Za-z0-9+/]{40})"
    ),
}
_URL_LOGIN = Regex(rb"://([\w.%+~@-]{0,100}):([\w.%+~!=&*$^-]{4,1000})@([A-Za-z0-9][\w.-]*)")
_STAND_IN_PASSWORD = Regex(
    rb"^[$%]|^[A-Z_]+$|^[a-z]{4}$|\*\*|\.\.\.|xxx"
    rb"|(?i:example|your|(?:pass(?:w(?:or)?d)?|pwd|secret|token|key|changeme|x-oauth-basic)\d?$)"
)
_STAND_IN_HOST = Regex(rb"localhost|127\.0\.0\.1|host(?:name)?|.*\bexample\.(?:com|org|net)|.*\.invalid")


class Finding(NamedTuple):
    label: str
    line: int
    kind: str


class Scanner:
    """Collects the places where credentials lie. It never keeps or shows one."""

    def __init__(self, secret_values: Mapping[str, str]) -> None:
        values = {name: os.fsencode(value.strip()) for name, value in sorted(secret_values.items())}
        self._declared = {name: value for name, value in values.items() if len(value) >= _SHORTEST_DECLARED}
        self._overlap = max([_OVERLAP, *map(len, self._declared.values())])
        self._findings: dict[Finding, None] = {}

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(self._findings)

    @property
    def cache_key(self) -> str:
        """Equal for two scanners that find the same things, so that remembered findings can be trusted."""
        rules = [*_FORMATS.values(), _URL_LOGIN, _STAND_IN_PASSWORD, _STAND_IN_HOST]
        return hashlib.sha256(repr(([rule.pattern for rule in rules], self._declared)).encode()).hexdigest()

    def scan(self, label: str, content: bytes) -> None:
        self.record(self.search(label, [content]))

    def scan_file(self, path: Path) -> None:
        try:
            with path.open("rb") as stream:
                self.record(self.search(str(path), chunks(stream)))
        except OSError as error:
            raise RunpackError(f"cannot read {path}: {error.strerror}") from None

    def search(self, label: str, pieces: Iterable[bytes]) -> list[Finding]:
        """The findings in a stream of any size. They count only once they are given to `record`."""
        found = set()
        window, first_line = b"", 1
        for piece in pieces:
            first_line += window.count(b"\n", 0, -self._overlap)
            window = window[-self._overlap :] + piece
            for offset, kind in self._matches(window):
                found.add(Finding(label, first_line + window.count(b"\n", 0, offset), kind))
        return sorted(found)

    def record(self, findings: Iterable[Finding]) -> None:
        self._findings.update(dict.fromkeys(findings))

    def raise_if_found(self) -> None:
        if not self._findings:
            return
        lines = [f"  {label}:{line}: {kind}" for label, line, kind in self.findings[:_LISTED]]
        if len(self._findings) > _LISTED:
            lines.append(f"  and {len(self._findings) - _LISTED:,} more")
        raise RunpackError(
            "\n".join([f"the bundle would hold {counted(len(self._findings), 'credential')}:", *lines]),
            "Read each from a variable that the recipe lists under `secrets`, and remove it from the files "
            "and commits above. To freeze them as they are, add --allow-secrets.",
        )

    def _matches(self, text: bytes) -> Iterator[tuple[int, str]]:
        for name, value in self._declared.items():
            offset = text.find(value)
            while offset >= 0:
                yield offset, f"the value of {name}"
                offset = text.find(value, offset + len(value))
        for kind, pattern in _FORMATS.items():
            for match in pattern.finditer(text):
                if _looks_random(match[1]):
                    yield match.start(), kind
        for match in _URL_LOGIN.finditer(text):
            user, password, host = match.groups()
            if not (user == password or _STAND_IN_PASSWORD.search(password) or _STAND_IN_HOST.fullmatch(host)):
                yield match.start(), "a password in a URL"


def _looks_random(token: bytes) -> bool:
    """False for what manuals print in a token's place."""
    return len(set(token)) >= 8 and not re.search(rb"(?i)example|xxxxxx", token)
