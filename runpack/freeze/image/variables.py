"""The variables that an activation script sets, and which of them an image may keep."""

from __future__ import annotations

from collections.abc import Mapping

from runpack.credentials.names import looks_secret, without_credentials

_SET_BY_BASH = {"_", "HOME", "OLDPWD", "PWD", "SHLVL"}
_SHORTEST_TELLING = 8


def parse(text: str) -> dict[str, str]:
    """Parse the output of `env -0`."""
    return dict(line.split("=", 1) for line in text.split("\0") if "=" in line)


def of_a_script(env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for name in sorted(env) if name not in _SET_BY_BASH and name.isidentifier()}


def secrets_among(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that look secret. A script may read a token from a file, where no scan of it would look."""
    named = {name: value for name, value in env.items() if looks_secret(name, value)}
    telling = telling_values(named)
    return {
        name: value
        for name, value in env.items()
        if name in named or without_credentials(value) != value or any(secret in value for secret in telling)
    }


def telling_values(secrets: Mapping[str, str]) -> list[str]:
    """The values that would not turn up elsewhere by chance, as `true` or a path does. The longest comes first."""
    values = (value for value in secrets.values() if len(value) >= _SHORTEST_TELLING and not value.startswith("/"))
    return sorted(values, key=len, reverse=True)


def secret_warning(setter: str, name: str, outcome: str = "is not frozen") -> str:
    return (
        f"{setter} sets {name}, which looks secret and {outcome}. "
        f"If the job needs it, add it to the recipe: secrets: [{name}]"
    )
