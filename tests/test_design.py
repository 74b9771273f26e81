"""The rules of docs/design.md that a program can check."""

import ast
import sys
from pathlib import Path

import runpack

PACKAGE = Path(runpack.__file__).parent
# Each may import only those after it.
ORDER = (
    "__main__ cli workflows importer home execute plan image capture runs bundle recipe "
    "apptainer engine process model files gnu_tar signals report errors agent"
).split()


def imports():
    """Each file, the part of runpack that it belongs to, and a module that it imports."""
    for file in PACKAGE.rglob("*.py"):
        part = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file, part, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((file, part, f"{node.module}.{alias.name}") for alias in node.names)


def test_imports_point_one_way():
    inner = [(file, part, name.split(".")[1]) for file, part, name in imports() if name.startswith("runpack.")]
    ranked = [(file, part, used) for file, part, used in inner if part != "__init__" and used != "__version__"]
    assert {part for _, part, _ in ranked} > {"cli", "plan", "bundle"}
    assert [(file, used) for file, part, used in ranked if ORDER.index(used) < ORDER.index(part)] == []


def test_what_runs_in_an_image_needs_only_the_standard_library():
    used = {name.split(".")[0] for file, part, name in imports() if part == "agent" or file.parent.name == "scripts"}
    assert "socket" in used and used <= sys.stdlib_module_names


def test_one_module_starts_programs_on_the_host():
    starters = {file.relative_to(PACKAGE).as_posix() for file, _, name in imports() if name == "subprocess"}
    assert starters == {"process.py", "agent/supervisor.py", "image/scripts/install_requirements.py"}


def test_a_plan_starts_no_program_and_copies_no_file():
    used = {".".join(name.split(".")[:2]) for _, part, name in imports() if part == "plan"}
    assert "runpack.recipe" in used
    assert [name for name in used if name.startswith(("runpack.process", "shutil"))] == []
