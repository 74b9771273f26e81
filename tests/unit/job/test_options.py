"""The options of a run, from the command line and from Python to the record."""

import inspect
import subprocess
import sys
import typing
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import runpack
from runpack.cli.options import with_run_options
from runpack.job.flags import make_flags
from runpack.recipe.resources import Resources
from runpack.runs.record import Flags

PUBLIC = ("run", "preview", "reproduce")


def test_the_command_line_and_the_keywords_give_the_record_the_same_flags():
    app, seen = typer.Typer(), []

    @app.command()
    @with_run_options
    def command(context: typer.Context, *, flags: runpack.RunOptions):
        seen.append(make_flags(**flags))

    typed = "-N 2 --gpus-per-node 0 --set lr=0.1 --path data=/d=1 --after a --after b --from /runs/c --local"
    assert CliRunner().invoke(app, typed, obj=["--fast"]).exit_code == 0

    named = {"params": {"lr": 0.1}, "paths": {"data": Path("/d=1")}, "after": ["a", "b"], "from_run": Path("/runs/c")}
    assert seen == [make_flags(nodes=2, gpus_per_node=0, local=True, arguments=["--fast"], **named)]
    assert (seen[0].resources.gpus_per_node, seen[0].params, seen[0].paths) == (0, {"lr": "0.1"}, {"data": "/d=1"})


def test_the_record_has_a_place_for_every_option():
    assert runpack.RunOptions.__annotations__.keys() <= {*Flags.model_fields, *Resources.model_fields}


@pytest.mark.parametrize("name", PUBLIC)
def test_each_option_is_a_typed_keyword_of_the_public_functions(name):
    function = getattr(runpack, name)

    assert inspect.signature(function).parameters.keys() >= runpack.RunOptions.__annotations__.keys()
    assert typing.get_type_hints(function)["nodes"] == int | None


@pytest.mark.parametrize("name", PUBLIC)
@pytest.mark.parametrize(("typed", "meant"), [("node", "nodes"), ("rundir", "run_dir")])
def test_a_misspelt_keyword_is_refused_with_the_right_one(name, typed, meant):
    with pytest.raises(runpack.RunpackError, match=f'{name}.. has no keyword "{typed}"\nDid you mean "{meant}"'):
        getattr(runpack, name)("bundle.tar", **{typed: 2})


def test_what_the_public_functions_return_is_exported():
    returned = [typing.get_type_hints(getattr(runpack, name))["return"] for name in ("build", "run", "reproduce")]

    assert returned == [runpack.Bundle, runpack.Run, runpack.Reproduction]
    assert all(getattr(runpack, name).__name__ == name for name in runpack.__all__)


def test_neither_the_package_nor_the_help_of_run_waits_for_the_models():
    program = "import sys, runpack.cli.commands.run; sys.exit('pydantic' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
