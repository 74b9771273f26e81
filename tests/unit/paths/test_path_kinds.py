"""Code asks a kind of path for its traits, so that a new kind is one entry in the table."""

import ast
from pathlib import Path

import runpack
from runpack.bundle.path_kinds import KINDS


def compares_a_kinds_name(node):
    parts = list(ast.walk(node)) if isinstance(node, ast.Compare) else []
    has_name = any(isinstance(part, ast.Constant) and part.value in KINDS for part in parts)
    return has_name and any(isinstance(part, ast.Attribute) and part.attr == "kind" for part in parts)


def test_no_code_compares_the_name_of_a_kind_of_path():
    assert compares_a_kinds_name(ast.parse('path.kind in ("input", "mount")', mode="eval").body)
    trees = {file: ast.parse(file.read_text()) for file in Path(runpack.__file__).parent.rglob("*.py")}

    found = [(file, node) for file, tree in trees.items() for node in ast.walk(tree) if compares_a_kinds_name(node)]

    assert [f"{file}:{node.lineno}" for file, node in found] == []
