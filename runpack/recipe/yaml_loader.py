"""YAML, except that a `${{ }}` needs no quotes inside `[ ]` or `{ }`, where its braces would be an error."""

from __future__ import annotations

from typing import Any

import yaml

from runpack.recipe.template import EXPRESSION

_LONGEST = 4000  # more than an expression may hold


class Loader(yaml.SafeLoader):
    _is_in_bare_text = False
    _expression = range(0)  # places in the document

    def scan_plain(self) -> Any:
        self._is_in_bare_text = bool(self.flow_level)
        try:
            return super().scan_plain()
        finally:
            self._is_in_bare_text = False

    def peek(self, index: int = 0) -> Any:
        """The scanner finds the end of a text by this, and then copies the text from the document itself."""
        character = super().peek(index)
        if not self._is_in_bare_text:
            return character
        place, start = self.index + index, self.pointer + index
        if character == "$" and place not in self._expression:
            found = EXPRESSION.match(self.buffer, start, start + _LONGEST)
            if found and "\n" not in found[0]:
                self._expression = range(place, place + len(found[0]))
        return "x" if place in self._expression else character
