"""Keeps secrets out of the report, which quotes programs that had the user's and the site's variables."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from runpack.base.regex import Regex
from runpack.credentials import secret_values
from runpack.job import secrets
from runpack.recipe.site import Site
from runpack.runtimes.checks import Check

_SHORTEST = 4
_LONG_QUOTE = Regex(r"(?m)^(\| .{300}).+")  # cut last, since a part of a secret would not be found


def without_secrets(checks: Sequence[Check], site: Site) -> list[Check]:
    found = [*secret_values.in_value("", dict(os.environ)), *secret_values.in_value("", site.env)]
    for lines in (*site.setup, site.install_image or ""):
        found += secret_values.in_text(lines)
    known = [*(secret.value for secret in found), *secrets.available(site.secrets, site).values()]

    def masked(text: str) -> str:
        values = (*known, *(secret.value for secret in secret_values.in_text(text)))
        parts = {part.strip() for value in values for part in value.splitlines()}
        for part in sorted(parts, key=len, reverse=True):
            text = text.replace(part, "***") if len(part) >= _SHORTEST else text
        return _LONG_QUOTE.sub(r"\1", text)

    return [replace(check, detail=masked(check.detail), fix=masked(check.fix)) for check in checks]
