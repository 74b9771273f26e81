"""What `runpack --help` prints, and what it loads to do so."""

import os
import re
import subprocess
import sys

import pytest
import typer

from runpack.cli import COMMAND_GROUPS, application
from tests.stack.system import CHECKOUT


def python(*arguments, columns=80):
    env = os.environ | {"COLUMNS": str(columns)}
    return subprocess.run([sys.executable, *arguments], cwd=CHECKOUT, env=env, capture_output=True, text=True)


def letters(text):
    return re.sub(r"\W", "", text)


@pytest.mark.parametrize("columns", [60, 120])
def test_help_lists_every_command_once_under_a_heading_with_its_whole_description(columns):
    done = python("-m", "runpack", "--help", columns=columns)
    assert done.returncode == 0, done.stderr
    sections = dict(re.findall(r"^(\S.*):\n((?:  .*\n)+)", done.stdout, re.MULTILINE))
    del sections["Options"]
    listed = {heading: tuple(re.findall(r"^  (\S+)", text, re.MULTILINE)) for heading, text in sections.items()}
    assert listed == COMMAND_GROUPS

    commands = typer.main.get_command(application([])).commands
    assert sorted(name for names in listed.values() for name in names) == sorted(commands)
    for name, command in commands.items():
        assert letters(name + command.help) in letters(done.stdout)
    assert max(map(len, done.stdout.splitlines())) <= columns


def test_help_loads_none_of_the_slow_libraries():
    done = python("-X", "importtime", "-m", "runpack", "--help")
    loaded = set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.MULTILINE))
    assert done.returncode == 0 and "typer" in loaded
    assert not loaded & {"docker", "jinja2", "pydantic", "rattler", "rich", "tree_sitter", "yaml"}
