"""Rules of docs/design/design.md that import-linter cannot check."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import runpack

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
        ("job.run", ["runpack.freeze", "runpack.job.products", "jinja2", "pathspec", "yaml"]),
        ("cli.commands.run", ["pydantic", "yaml"]),
        ("cli.commands.status", ["runpack.launchers"]),
        ("cli.status_view", ["runpack.job.prepare", "runpack.launchers", "yaml"]),
    ],
)
def test_a_daily_command_loads_nothing_slow_that_it_seldom_needs(module, spared):
    program = f"import sys, runpack.{module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert f"runpack.{module}" in loaded and not set(spared) & set(loaded)
