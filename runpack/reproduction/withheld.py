"""The mark that an archive has in place of a secret, and how a reproduction gets the value back."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from runpack.base.errors import RunpackError
from runpack.runs.record import Flags

MARK = "__withheld__"  # a plain word in YAML, a URL, a path and a shell


def stands_for(archived: object, text: object) -> bool:
    """Whether `archived` could be `text` with its secrets taken out."""
    if not (isinstance(archived, str) and isinstance(text, str) and MARK in archived):
        return False
    first, *middle, last = archived.split(MARK)
    if not (text.startswith(first) and text.endswith(last)):
        return False
    position = len(first)
    for part in middle:
        if (position := text.find(part, position)) < 0:
            return False
        position += len(part)
    return position <= len(text) - len(last)


def put_back(old: Flags, asked: Flags, site_env: dict[str, str]) -> tuple[Flags, Flags]:
    """An archive's flags with each mark replaced from the new command line or site, and the rest of that command line.

    Refuses, with the flags to give, if a mark would be left.
    """
    params = {name: asked.params.get(name, text) if MARK in text else text for name, text in old.params.items()}
    env = {name: (site_env | asked.env).get(name, text) if MARK in text else text for name, text in old.env.items()}
    spare, arguments, lacking = list(asked.arguments), list(old.arguments), list[str]()
    for index, word in enumerate(old.arguments):
        if MARK in word:
            option = option_of(old.arguments, index)
            if (given := _take(spare, option, word)) is None:
                lacking += filter(None, [option, word])
            else:
                arguments[index] = given
    needed = [
        part
        for flag, values in (("--set", params), ("--env", env))
        for name, text in values.items()
        if MARK in text
        for part in (flag, f"{name}={text}")
    ]
    if needed := needed + (["--", *lacking] if lacking else []):
        raise RunpackError(
            "the run had secrets among its flags, and the archive does not hold them",
            f"Give your own, in place of each SECRET: {shlex.join(needed).replace(MARK, 'SECRET')}",
        )
    filled = old.model_copy(update={"params": params, "env": env, "arguments": tuple(arguments)})
    return filled, asked.model_copy(update={"arguments": tuple(spare)})


def option_of(words: Sequence[str], index: int) -> str | None:
    """The option before a word, if the word can be its value."""
    is_value = index and re.fullmatch(r"--?[A-Za-z][\w.-]*", words[index - 1]) and not words[index].startswith("--")
    return words[index - 1] if is_value else None


def _take(spare: list[str], option: str | None, archived: str) -> str | None:
    """Remove from `spare` the words that give an archived argument again, and return that argument."""
    name, is_setting, _ = archived.partition("=")
    is_setting = is_setting if re.fullmatch(r"[-+~\w./]+", name) else ""
    for index, word in enumerate(spare):
        following = spare[index + 1 : index + 2]
        if following and word in (option, is_setting and name):
            del spare[index : index + 2]
            return following[0] if word == option else f"{name}={following[0]}"
        if option and word.startswith(f"{option}="):
            return spare.pop(index).partition("=")[2]
    for index, word in enumerate(spare):
        if word.startswith(f"{name}=") if is_setting else _is_given_alone(spare, index, archived, option):
            return spare.pop(index)
    return None


def _is_given_alone(spare: list[str], index: int, archived: str, option: str | None) -> bool:
    return not (option or option_of(spare, index) or spare[index].startswith("--")) and (
        stands_for(archived, spare[index]) or ("://" in archived and "://" in spare[index])
    )
