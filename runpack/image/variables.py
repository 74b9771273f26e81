"""The variables that an activation script sets, and which of them an image may keep."""

from __future__ import annotations

from collections.abc import Mapping

from runpack.capture.credentials import looks_secret, without_credentials

_SET_BY_BASH = {"_", "HOME", "OLDPWD", "PWD", "SHLVL"}


def parse(text: str) -> dict[str, str]:
    """The output of `env -0`."""
    return dict(line.split("=", 1) for line in text.split("\0") if "=" in line)


def of_a_script(env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for name in sorted(env) if name not in _SET_BY_BASH and name.isidentifier()}


def is_secret(name: str, value: str) -> bool:
    """A script may read a token from a file, where no scan of the script would find it."""
    return looks_secret(name) or without_credentials(value) != value


def secret_warning(setter: str, name: str) -> str:
    return (
        f"{setter} sets {name}, which looks secret and is not frozen. "
        f"If the job needs it, add it to the recipe: secrets: [{name}]"
    )
