"""The errors that users see. Each says what happened and, in its hint, what to do next."""

from __future__ import annotations

from collections.abc import Iterable


class RunpackError(Exception):
    """Bad input or a refusal. The command line prints it and exits with status 2."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(f"{message}\n{hint}" if hint else message)
        self.message = message
        self.hint = hint


class DamagedError(RunpackError):
    """Stored bytes are cut short, or differ from their recorded hash."""


class ToolError(RunpackError):
    """A program that runpack relies on failed. The message ends with its last lines."""

    def __init__(self, message: str, hint: str = "", *, output: str = "") -> None:
        super().__init__(message, hint)
        self.output = output


def suggest(word: str, known: Iterable[str]) -> str:
    """A hint for a name that is not among the known ones."""
    import difflib  # every command loads this file, and few meet a mistake

    choices = sorted(known)
    same_letters = [choice for choice in choices if choice.lower() == word.lower()]
    if close := same_letters or difflib.get_close_matches(word, choices, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."
