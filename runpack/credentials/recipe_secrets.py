"""Refuses a recipe that holds a secret, which every copy of its bundle would hold too."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from runpack.base.errors import RunpackError
from runpack.credentials import secret_values
from runpack.credentials.secret_values import Secret
from runpack.recipe.document import Location
from runpack.recipe.frozen import Recipe


def refuse(recipe: Recipe, where: Callable[..., str]) -> None:
    """`where` describes a location in the recipe."""
    for location, secret in found_in(recipe):
        name = location[-1] if location[-2:-1] == ("env",) else "NAME"
        raise RunpackError(
            f"{where(*location)}: its value would be frozen, and it looks like a secret ({secret.name})",
            f"List {name} under `secrets` instead, or pass --secret {name}, and let the program read that variable. "
            "To freeze it, add --allow-secrets.",
        )


def found_in(recipe: Recipe) -> Iterator[tuple[Location, Secret]]:
    for location, secrets in _places(recipe):
        yield from ((location, secret) for secret in secrets if _is_beyond_doubt(secret))


def _is_beyond_doubt(secret: Secret) -> bool:
    """A URL's password is for the scanner to judge, which knows the ones that manuals print."""
    is_other_text = secret.value.startswith("/") or "${" in secret.value
    is_sentence = " " in secret.value and "pass" not in secret.name.lower()
    return secret.is_certain and not (is_other_text or is_sentence or secret.name == secret_values.IN_A_URL)


def _places(recipe: Recipe) -> Iterator[tuple[Location, Iterator[Secret]]]:
    for key in ("env", "params", "sweep"):
        for name, value in getattr(recipe, key).items():
            yield (key, name), secret_values.in_value(name, value)
    for name, config in recipe.configs.items():
        yield ("configs", name), secret_values.in_value("", config.data)
    for index, step in enumerate(recipe.steps):
        at: Location = ("steps", index) if step.name != "main" or len(recipe.steps) > 1 else ()
        yield (*at, "command"), secret_values.in_words([*step.launcher_options, *step.command])
        for name, value in step.env.items():
            yield ("steps", index, "env", name), secret_values.in_value(name, value)
    yield ("resources",), secret_values.in_words(recipe.resources.sbatch)
