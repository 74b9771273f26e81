"""Rules of docs/design/design.md that import-linter cannot check."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import runpack
from runpack.base.regex import Regex

PACKAGE = Path(runpack.__file__).parent


def imports():
    """Each file, the part of runpack that it belongs to, and a module that it imports."""
    for file in PACKAGE.rglob("*.py"):
        part = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file, part, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((file, part, f"{node.module}.{alias.name}") for alias in node.names)


def test_what_runs_in_an_image_needs_only_the_standard_library():
    used = {name.split(".")[0] for file, part, name in imports() if part == "agent" or file.parent.name == "scripts"}
    assert "socket" in used and used <= sys.stdlib_module_names


@pytest.mark.parametrize(
    ("module", "spared"),
    [
        ("freeze.build", ["runpack.importer", "runpack.job.prepare", "runpack.job.findings", "pathspec"]),
        ("freeze.build", ["runpack.freeze.image.host.packing", "runpack.runtimes.table", "runpack.schedulers.table"]),
        ("job.run", ["runpack.freeze", "runpack.job.products", "runpack.recipe.schema", "jinja2", "pathspec", "yaml"]),
        ("job.results", ["concurrent.futures", "pathspec", "pickletools"]),
        ("cli.commands.run", ["pydantic", "yaml"]),
        ("cli.commands.status", ["runpack.launchers"]),
        ("cli.status_view", ["runpack.job.prepare", "runpack.launchers", "runpack.schedulers.table", "yaml"]),
        ("job.places", ["runpack.recipe.settings", "concurrent.futures", "pathspec"]),
    ],
)
def test_a_daily_command_loads_nothing_slow_that_it_seldom_needs(module, spared):
    program = f"import sys, runpack.{module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert f"runpack.{module}" in loaded and not set(spared) & set(loaded)


def constants_beside_patterns():
    """The top-level values of each module that makes a Regex, and those in its tables."""
    for file in PACKAGE.rglob("*.py"):
        name = ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts)
        if "Regex(" in file.read_text() and name != "runpack.base.regex":
            for value in vars(importlib.import_module(name)).values():
                yield from value.values() if isinstance(value, dict) else [value]


def test_every_pattern_that_waits_for_its_first_use_compiles():
    found = [value for value in constants_beside_patterns() if isinstance(value, Regex)]
    assert len(found) > 200 and all(regex.compiled.pattern == regex.pattern for regex in found)
