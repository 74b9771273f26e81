"""Flags of a run that are refused with the next step, whatever the bundle holds."""

import pytest

from runpack.base.errors import RunpackError
from runpack.cli.options import pairs
from runpack.job.plan.script import job_script
from runpack.job.sites import find_home
from tests.support.planning import load, plan


def refusal(function, *arguments, **options):
    with pytest.raises(RunpackError) as raised:
        function(*arguments, **options)
    return f"{raised.value.message} {raised.value.hint}"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"nodes": 0}, "nodes"),
        ({"time": "soon"}, "not a time limit"),
        ({"launcher": "torchrn"}, 'Did you mean "torchrun"'),
        ({"step": "train"}, 'no step "train"'),
        ({"env": {"A B": "1"}}, "letters, digits"),
        ({"sbatch": ["--output=x"]}, "logs go to the run folder"),
        ({"sbatch": ["--comment=a\n#SBATCH -N9"]}, "line break"),
    ],
)
def test_a_bad_value_is_refused(tmp_path, flags, words):
    assert words in refusal(plan, load(tmp_path, "launcher: srun\ncommand: a.py"), **flags)


@pytest.mark.parametrize("flags", [{"nodes": 2}, {"procs_per_node": 4}, {"sbatch": ["-N2"]}])
def test_many_processes_with_the_single_launcher_is_an_error_that_names_the_others(tmp_path, flags):
    said = refusal(plan, load(tmp_path, "command: a.py"), executor="local", **flags)

    assert "srun, torchrun, accelerate, deepspeed, mpi, node" in said


def test_a_warning_that_would_come_at_the_start_is_refused(tmp_path):
    recipe = load(tmp_path, "command: a.py\nrequeue: {before: 600}\nresources: {time: 1h}")

    assert "requeue.before is 600 s" in refusal(lambda: job_script(plan(recipe, time="5")))


def test_a_name_without_a_value_is_refused():
    assert "NAME=VALUE" in refusal(pairs, "--set", ["lr"])


def test_a_site_that_does_not_exist_is_refused(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))

    assert 'site "nowhere"' in refusal(find_home, "nowhere")


def test_a_misspelt_site_key_is_refused_with_its_line(tmp_path):
    (tmp_path / "site.yaml").write_text("env: {A: b}\nresources:\n  partiton: gpu")

    said = refusal(find_home, str(tmp_path / "site.yaml"))

    assert "site.yaml:3: resources.partiton: unknown key" in said and 'Did you mean "partition"' in said
