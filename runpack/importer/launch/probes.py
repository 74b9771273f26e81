"""Recognises the bits of Python that a script runs only to print versions and devices."""

from __future__ import annotations

import ast
import warnings

from runpack.base.regex import Regex

_LIBRARIES = frozenset(
    "accelerate datasets deepspeed jax lightning numpy os peft platform pytorch_lightning socket sys tensorflow torch "
    "torchvision transformers".split()
)
_ONLY_ASKS = Regex(
    r"print|range|len|round|str|exit|format|get|getenv|gethostname|version|python_version|SystemExit"
    r"|is_\w+|\w*device_count|\w*devices|current_device|get_device_\w+|default_backend"
)


def only_prints(program: str) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the user's escapes
            nodes = list(ast.walk(ast.parse(program)))
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return False
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    names = [getattr(call.func, "attr", None) or getattr(call.func, "id", "") for call in calls]
    return (
        "print" in names
        and all(map(_ONLY_ASKS.fullmatch, names))
        and bool(modules)
        and all(module.partition(".")[0] in _LIBRARIES for module in modules)
    )
