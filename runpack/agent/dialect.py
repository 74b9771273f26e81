"""Reads command-line options as getopt does, for sbatch, srun and the container runtimes."""

from __future__ import annotations

from typing import Callable, Iterator, Mapping, NamedTuple


class Dialect(NamedTuple):
    short_names: Mapping[str, str]
    takes_value: Callable[[str], bool | None]  # None for an option that a site may have added
    full_name: Callable[[str], str] = str
    joined_only: frozenset[str] = frozenset()  # the value is optional, as in -K1

    def take(self, words: list[str], guess_values: bool = False) -> Iterator[tuple[str, str | None]]:
        """Removes the leading options from `words`, and yields each with its long name."""
        while words and words[0].startswith("-") and words[0] != "-":
            word = words.pop(0)
            if word == "--":
                return
            if word.startswith("--"):
                typed, equals, rest = word[2:].partition("=")
                name, value = self.full_name(typed), rest if equals else None
            else:
                name, value = self.short_names.get(word[1], word[1]), word[2:] or None
                if value and self.takes_value(name) is False and name not in self.joined_only:
                    words.insert(0, f"-{value}")
                    value = None
            takes_value = self.takes_value(name)
            if takes_value is None:
                takes_value = guess_values and not "".join(words[:1]).startswith("-")
            yield name, words.pop(0) if value is None and takes_value and words else value
