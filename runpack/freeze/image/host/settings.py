"""Takes the secrets out of an environment's activation scripts and settings."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

from runpack.base.regex import Regex
from runpack.credentials.names import looks_secret, without_credentials
from runpack.freeze.image.variables import telling_values

_SCRIPT = Regex(r".*(/bin/[^/]*[aA]ctivate[^/]*|\.(ba|c|z)?sh|\.fish|\.ps1)")
_VARIABLES_AS_JSON = Regex(r".*/(conda-meta/state|env_vars\.d/[^/]+)")
_SHELL_WORD = r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\$\([^)]*\)|`[^`]*`|\\.|[^\s;&|'"])+"""
# As sh, csh, fish and PowerShell write it.
_ASSIGNMENT = Regex(
    r"(?:(?P<command>\bsetenv +|\bset +(?:-+\w+ +)+|\$[eE]nv:)|(?<![\w-]))"
    r"(?P<name>[A-Za-z_]\w*)(?(command)[ =]+|:?=)"
)
_VALUE = Regex(_SHELL_WORD, re.DOTALL)
_QUOTED_REST = {'"': Regex(r'(?:\\.|[^"\\])*'), "'": Regex(r"[^']*")}
_REFERENCE = Regex(r'"?\$\{?(\w+)\}?"?')
_SETTING = Regex(r"""^(?P<start>[\s#;-]*["']?(?P<name>[\w.-]+)["']?[ \t]*[=:][ \t]*)(?P<value>\S.*)$""", re.M)
_ENVIRON = Regex(r"""(os\.environ(?:\[|\.setdefault\()(["'])(\w+)\2(?:\]\s*=|,)\s*)(["'])(.+?)\4""")
_SWITCH = Regex(r"true|false|none|null|[{\[]", re.IGNORECASE)


def without_secrets(path: str, text: str, secrets: Mapping[str, str]) -> tuple[str, list[str]]:
    """The cleaned text, and the names that lost their values. `secrets` are variables known to be secret."""
    names: list[str] = []
    if path.endswith((".py", ".pth")):
        return _clean_python(text, names), names
    if _VARIABLES_AS_JSON.fullmatch(path):
        text = _clean_json(text, secrets, names)
    elif _SCRIPT.fullmatch(path):
        text = _clean_script(text, secrets, names)
    else:
        text = _clean_settings(text)
    for value in telling_values(secrets):
        text = text.replace(value, "")
    return without_credentials(text), names


def _clean_json(text: str, secrets: Mapping[str, str], names: list[str]) -> str:
    def public(members: dict[str, object]) -> dict[str, object]:
        names.extend(name for name, value in members.items() if name in secrets or looks_secret(name, str(value)))
        return {name: value for name, value in members.items() if name not in names}

    try:
        content = json.loads(text, object_hook=public)
    except ValueError:
        return _clean_settings(text)
    return json.dumps(content) if names else text


def _clean_script(text: str, secrets: Mapping[str, str], names: list[str]) -> str:
    """Take the secrets out of a script. Each keeps the value that it has, so a job that sources it loses none."""
    values = {}  # where each lies -> whose it is
    for match in _ASSIGNMENT.finditer(text):
        quoted = _QUOTED_REST.get(text[match.start() - 1 : match.start()])  # export "NAME=value"
        if (value := (quoted or _VALUE).match(text, match.end())) and value[0]:
            values[value.span()] = match["name"]
    wanted = {name for span, name in values.items() if name in secrets or looks_secret(name, text[slice(*span)])}
    wanted |= {name for (start, end), name in values.items() if without_credentials(text[start:end]) != text[start:end]}
    references = [(name, found[1]) for span, name in values.items() if (found := _REFERENCE.fullmatch(text, *span))]
    while more := {source for name, source in references if name in wanted} - wanted:
        wanted |= more

    pieces, position = [], 0
    for (start, end), name in values.items():
        if name in wanted and start >= position:
            names.append(name)
            if not _REFERENCE.fullmatch(text, start, end):
                pieces += [text[position:start], f'"${{{name}-}}"']
                position = end
    return "".join([*pieces, text[position:]])


def _clean_python(text: str, names: list[str]) -> str:
    def kept(match: re.Match[str]) -> str:
        if not looks_secret(name := match[3], match[5]):
            return match[0]
        names.append(name)
        return f'{match[1]}os.environ.get("{name}", "")'

    return _ENVIRON.sub(kept, text)


def _clean_settings(text: str) -> str:
    def emptied(match: re.Match[str]) -> str:
        if not looks_secret(match["name"], match["value"].strip()) or _SWITCH.fullmatch(match["value"].strip()):
            return match[0]
        return match["start"] + '""' + "," * match["value"].rstrip().endswith(",")

    return _SETTING.sub(emptied, text)
