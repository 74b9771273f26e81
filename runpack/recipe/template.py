"""`${{ }}`: sandboxed Jinja expressions inside text."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from runpack.base.errors import RunpackError, suggest
from runpack.base.regex import Regex
from runpack.recipe.placeholders import Nothing, Placeholder
from runpack.recipe.values import MAX_LENGTH, SWITCHES, Bare, as_text

EXPRESSION = Regex(r"""\$\{\{((?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^'"])*?)\}\}""", re.S)
STEPS = "(steps)"  # among the names: for each step, whether it runs in the background
# Quoted texts come first, so that nothing in them is taken for an address.
_ADDRESS = Regex(
    r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(?<![\w.])steps(?:\.([\w.-]+?)|\[['"]([\w.-]+)['"]\])\.(host|port)\b""",
    re.ASCII,
)

Names = Mapping[str, Any]  # an error as a value is raised when that name is used


def evaluate(template: Any, names: Names) -> Any:
    """Fill in a text, or every text of a structure. An expression that stands alone keeps its type."""
    if isinstance(template, dict):
        return {key: evaluate(item, names) for key, item in template.items()}
    if isinstance(template, list):
        return [evaluate(item, names) for item in template]
    if isinstance(template, Bare) or not isinstance(template, str):
        return template
    if (alone := EXPRESSION.match(template)) and alone.end() == len(template):
        return _value_of(alone[1], names)
    return render(template, names)


def render(template: str, names: Names) -> str:
    def fill(expression: re.Match[str]) -> str:
        return as_text(_value_of(expression[1], names))

    if "${{" not in template:
        return template
    expressions_in(template)
    text = EXPRESSION.sub(fill, template)
    if len(text) > MAX_LENGTH:
        raise RunpackError(f"a text comes out longer than {MAX_LENGTH:,} characters")
    return text


def literal(text: str) -> str:
    """The template that gives `text`."""
    return text.replace("${{", "${{ '${{' }}")


def render_words(templates: tuple[str, ...], names: Names) -> list[str]:
    """A value stays one argument, except that a list standing alone becomes several, and `Nothing` none."""
    words: list[str] = []
    for template in templates:
        value = evaluate(template, names)
        items = value if isinstance(value, list) else [value]
        words += (as_text(item) for item in items if not isinstance(item, Nothing))
    return words


def as_condition(when: str) -> str:
    """A `when` is an expression whether or not it is written inside `${{ }}`."""
    when = when.strip()
    if "${{" not in when:
        return when if when.lower() in SWITCHES else "${{ " + when + " }}"
    if len(expressions_in(when)) > 1 or EXPRESSION.sub("", when):
        raise RunpackError(
            f"`when: {when}` is a text with expressions in it, and not a test",
            "Write one expression, such as: when: mode == 'train' and epochs > 0",
        )
    return when


def restore_marks(text: str) -> str:
    """Undo what JSON and YAML make of a late value's mark."""
    return re.sub(r"\\(?:u000)?0<(\d+)>\\(?:u000)?0", "\0<\\1>\0", text)


def for_agent(text: str) -> str:
    """Turn marks into the placeholders that the agent fills, and keep look-alikes as text."""
    text = Placeholder.MARK.sub(lambda mark: f"@{{{Placeholder.of(mark).name}}}", text.replace("@{", "@{}{"))
    if "\0" in text:
        raise RunpackError(f"a value holds a NUL character, or a piece of a value known only in the job: {text!r}")
    return text


def expressions_in(template: str) -> list[str]:
    if "${{" in EXPRESSION.sub(" ", template):
        raise RunpackError(f"${{{{ is never closed in: {template}", "For those characters as text, write ${{ '${{' }}.")
    return EXPRESSION.findall(template)


def names_in(template: str) -> set[str]:
    from runpack.recipe import sandbox

    return {name for expression in expressions_in(template) for name in sandbox.names_in(expression)}


def _value_of(expression: str, names: Names) -> Any:
    # Most expressions are just a name, and loading Jinja would be a tenth of a quick command's time.
    if isinstance(value := names.get(expression.strip()), str | int | float):
        return value
    from runpack.recipe import sandbox

    if STEPS not in names or isinstance(names.get("steps"), dict):
        return sandbox.value_of(expression, names)
    plain, addresses = _with_addresses_as_names(expression, names[STEPS])
    try:
        return sandbox.value_of(plain, {name: value for name, value in names.items() if name != STEPS} | addresses)
    except RunpackError as error:
        raise RunpackError(error.message.replace(plain, expression, 1), error.hint) from None


def _with_addresses_as_names(expression: str, steps: Mapping[str, bool]) -> tuple[str, dict[str, Any]]:
    """Jinja would read `steps.reward-model.host` as a difference, and many recipes have a param named `steps`."""
    addresses: dict[str, Any] = {}

    def as_name(found: re.Match[str]) -> str:
        if not (step := found[1] or found[2]):
            return found[0]
        name = f"_address{len(addresses)}"
        if step not in steps:
            addresses[name] = RunpackError(f'there is no step "{step}"', suggest(step, steps))
        elif not steps[step]:
            addresses[name] = RunpackError(
                f'step "{step}" has ended before the next one starts', "To keep it running, add `background: true`."
            )
        else:
            addresses[name] = Placeholder.address(step, found[3])
        return name

    return _ADDRESS.sub(as_name, expression), addresses
