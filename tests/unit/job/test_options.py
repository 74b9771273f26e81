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
from runpack.job.flags import make_flags, repeated_resources
from runpack.job.plan.script import job_script
from runpack.recipe.resources import Resources
from runpack.recipe.site import Site
from runpack.runs.record import Flags, Shape
from tests.support.jobs import header
from tests.support.planning import load, plan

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


def header_of(folder, **flags):
    recipe = load(folder, "name: lora\ncommand: python train.py\nresources: {partition: short, mem: 4G, sbatch: -c 3}")
    site = Site(resources=Resources(partition="long", account="lab"))
    return set(header(job_script(plan(recipe, site=site, **flags))))


def test_resource_flags_beat_the_recipe_and_the_site(tmp_path):
    plain = {"--job-name=lora", "--partition=short", "--account=lab", "--mem=4G", "--cpus-per-task=3"}
    asked = {"--job-name=wide", "--partition=gpu", "--account=me", "--mem=9G", "--cpus-per-task=8"}
    changed = header_of(tmp_path, name="wide", partition="gpu", account="me", mem="9gb", cpus_per_node=8)

    assert (header_of(tmp_path) - changed, changed - header_of(tmp_path)) == (plain, asked)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"partition": "a", "sbatch": ["-p b"]}, "keep one"),
        ({"mem": "4G", "sbatch": ["--mem-per-cpu=1G"]}, "ask for the same"),
        ({"cpus_per_node": 4, "sbatch": ["-c 2"]}, "ask for the same"),
        ({"mem": "lots"}, "not an amount of memory"),
        ({"account": ""}, "is empty"),
        ({"account": "a\n#SBATCH --uid=0"}, "line break"),
        *(({"name": name}, "cannot be the name") for name in ("", "last", "4711", "12_3", "0123abcd", "a/b", "-f")),
        ({"tags": ["two words"]}, "cannot be a tag"),
    ],
)
def test_a_flag_that_is_unclear_is_refused(flags, message):
    with pytest.raises(runpack.RunpackError, match=message):
        make_flags(**flags)


def test_a_repeated_runs_new_wish_replaces_another_way_to_ask_for_the_same():
    shape = Shape(nodes=1, gpus_per_node=0, procs_per_node=1)
    by_cpu = make_flags(account="lab", sbatch=["--mem-per-cpu=1G", "-c 2", "--exclusive"]).resources
    by_node = make_flags(mem="9G", cpus_per_node=8).resources

    assert (
        repeated_resources(by_cpu, shape, by_node).wishes() == {"account": "lab", "exclusive": None} | by_node.wishes()
    )
    assert repeated_resources(by_node, shape, by_cpu).wishes() == by_cpu.wishes()
