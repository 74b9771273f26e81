"""A value from `--set` means what was meant, or is refused."""

import json

import pytest

from runpack.base.errors import RunpackError
from runpack.job.plan.params import read_overrides, same_point, sweep_points
from tests.support.planning import load, plan

RECIPE = """
    command: >
      a.py ${{ '--bf16' if bf16 != false }} ${{ '--compile' if compiled }} ${{ ['--ckpt', ckpt] if ckpt }}
      ${{ ['--precision', precision] if precision }} ${{ '--fast' if fast }} ${{ lr }} ${{ text }}
    params:
      bf16: true
      compile: no
      compiled: ${{ compile }}
      ckpt: null
      precision: no
      fast: 0
      lr: 1e-4
      text: a
      options: {amp: true}
    configs: {c.json: {bf16: '${{ bf16 }}'}}
"""
SWEEP = "command: a.py ${{ lr }} ${{ amp }}\nsweep: {lr: [1e-3, 1e-2], amp: [true, false], model: [a, b]}"


@pytest.mark.parametrize(
    "setting",
    [
        *("bf16=None", "bf16=flase", "bf16=", "bf16=null", "bf16=2", "options={amp: flase}"),
        *("compile=maybe", "fast=nope", "ckpt=None", "precision=flase"),
        *("lr=", "lr=1e-", "lr={a: 1}"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(tmp_path, setting):
    name, value = setting.split("=")
    with pytest.raises(RunpackError, match=f"--set {name}"):
        plan(load(tmp_path, RECIPE), params={name: value})


@pytest.mark.parametrize("value", ["[1e-3,1e-2]", "1e-3,1e-2", "1e-3 1e-2"])
def test_several_values_for_a_number_get_the_way_to_sweep(tmp_path, value):
    with pytest.raises(RunpackError, match=r"sweep: \{lr: \[1e-3, 1e-2\]\}"):
        plan(load(tmp_path, RECIPE), params={"lr": value})


@pytest.mark.parametrize("setting", ["lr=1e-3,1e-2", "lr=", "amp=[true, flase]", "amp=None", "model=a,b"])
def test_a_value_that_does_not_fit_an_axis_is_refused(tmp_path, setting):
    name, value = setting.split("=")
    with pytest.raises(RunpackError, match=f"--set {name}"):
        plan(load(tmp_path, SWEEP), params={name: value})


@pytest.mark.parametrize("value", ["false", "no", "OFF", "0"])
def test_each_spelling_of_false_is_false_in_a_condition_and_a_config(tmp_path, value):
    made = plan(load(tmp_path, RECIPE), params={"bf16": value})
    assert "--bf16" not in made.steps[0].group.command and json.loads(made.rendered.configs["c.json"])["bf16"] is False


@pytest.mark.parametrize(
    "setting",
    ["lr=auto", "lr=None", "lr=16-mixed", 'text={"a": [1, 2]}', "text=none", "ckpt=last.pt", "precision=bf16"],
)
def test_a_word_for_a_number_and_any_text_for_a_text_reach_the_program(tmp_path, setting):
    name, value = setting.split("=")
    assert value in plan(load(tmp_path, RECIPE), params={name: value}).steps[0].group.command


@pytest.mark.parametrize("changes", [{"lr": "3"}, {"model": "c"}, {"lr": "3", "amp": "false"}])
def test_a_repeated_point_keeps_its_other_axes_when_some_are_set(tmp_path, changes):
    recipe = load(tmp_path, SWEEP)
    pinned = read_overrides(recipe, changes)

    for index, point in enumerate(sweep_points(recipe, {})):
        repeated = sweep_points(recipe, pinned)[same_point(recipe, index, {}, changes)]
        assert repeated == point | {name: value for name, (value,) in pinned.items()}
    with pytest.raises(RunpackError, match="takes one value"):
        same_point(recipe, 0, {}, {"lr": "[3, 4]"})
