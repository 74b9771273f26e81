import json
from dataclasses import replace
from datetime import datetime
from math import inf, nan

import pytest

from runpack.base.errors import RunpackError
from runpack.recipe.frozen import Recipe
from runpack.reproduction.file_results import Outcome
from runpack.reproduction.verdict import compare
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.record import Failure, Flags, Record, Shape
from runpack.runs.results import metrics
from runpack.runs.results.clocks import Occasion
from runpack.runs.results.compared import ComparedFiles
from runpack.runs.results.curves import Curve, Curves, save

NOW = 1_798_563_601  # 2026-12-29 17:00:01 UTC
LOSS = r"loss=(\S+)"


def recipe(**keys):
    steps = [{"name": "main", "launcher": "srun", "command": ["train"]}]
    return Recipe(name="test", workdir="/", steps=steps, **{"metrics": {"loss": LOSS}} | keys)


def outcome(loss=None, outputs=None, **facts):
    shape = Shape(nodes=1, gpus_per_node=0, procs_per_node=1)
    common = {"id": "0123abcd", "state": "completed", "outputs": outputs or {}, "shape": shape, "compares_values": True}
    return Outcome(
        Record.model_construct(**common | {"created": NOW} | facts), Curves({"loss": Curve.of(loss)} if loss else {})
    )


def logs(folder, *ranks):
    (folder / "logs/ranks").mkdir(parents=True)
    for rank, text in enumerate(ranks):
        (folder / f"logs/ranks/main.{rank}.log").write_bytes(text.encode())
    return RunFolder(folder)


@pytest.mark.parametrize(
    ("old", "new", "rtol", "verdict"),
    [
        ([2, 1], [2, 1], 0, "identical"),
        ([2, nan, inf], [2, nan, inf], 0, "identical"),
        ([2, 1], [2, 1.001], 0.01, "within_tolerance"),
        ([2, 1], [3, 1], 0.01, "different"),
        ([2, 1], [2, nan], 0.01, "different"),
        ([2, inf], [2, 1], 0.01, "different"),
        ([2, 1], [2], 0.01, "different"),
        ([2, 1], None, 0.01, "different"),
        (None, None, 0.01, "inconclusive"),
    ],
)
def test_a_metric_is_compared_as_a_whole_curve(old, new, rtol, verdict):
    rules = recipe(metrics={"loss": {"pattern": LOSS, "rtol": rtol}})
    assert compare(outcome(old), outcome(new), rules).verdict == verdict


def test_only_a_stated_tolerance_forgives_a_checkpoint_and_nothing_forgives_a_missing_one():
    old, new = (outcome([1], {"output/model.pt": digest}) for digest in "ab")
    tolerant = recipe(metrics={"loss": {"pattern": LOSS, "atol": 0.1}})
    assert compare(old, new, recipe()).verdict == "different"
    assert compare(old, new, tolerant).verdict == "within_tolerance"
    assert compare(old, outcome([1]), tolerant).verdict == "different"


def test_an_unfinished_run_is_never_identical_but_can_differ():
    whole = outcome([3, 2, 1])
    assert compare(whole, outcome([3, 2], state="timeout"), recipe()).verdict == "inconclusive"
    assert compare(whole, outcome([3, 9], state="timeout"), recipe()).verdict == "different"
    assert compare(whole, outcome([3], state="cancelled"), recipe(), first=2).verdict == "inconclusive"


def test_dates_and_run_ids_in_file_names_do_not_spoil_a_verdict():
    old = outcome(outputs={"work/p/outputs/2024-01-02/10-11-12/0123abcd/model.pt": "a"})
    new = outcome(outputs={"work/p/outputs/2027-03-04/09-08-07/ffff0000/model.pt": "a"}, id="ffff0000")
    assert compare(old, new, recipe(metrics={})).verdict == "identical"


@pytest.mark.parametrize(
    "stamp",
    "%Y-%m-%d_%H%M%S %Y-%m-%d_%H-%M %Y.%m.%d/%H%M%S %Y%m%d %y%m%d_%H%M%S %m%d_%H%M %d-%m-%Y_%H-%M %s.%f".split(),
)
def test_a_folder_that_is_named_after_its_moment_pairs_up(stamp):
    old, new = (
        outcome(outputs={f"output/{datetime.fromtimestamp(t):{stamp}}/data_20261229.pt": "a"}, created=t)
        for t in (NOW + 0.25, NOW + 40_000_000.5)
    )
    assert compare(old, new, recipe(metrics={})).verdict == "identical"


def test_a_number_that_may_be_a_clock_proves_neither_sameness_nor_a_difference():
    old, new = (replace(outcome(), curves=Curves(printed={"KMeans time": Curve.of([t])})) for t in (0.5, 0.6))
    assert compare(old, new, recipe(metrics={})).verdict == "inconclusive"
    assert compare(old, new, recipe(metrics={"KMeans time": {"rtol": 0}})).verdict == "different"


def test_a_log_file_that_differs_only_in_text_leaves_doubt():
    old, new, other = (
        outcome([1], {"output/a.log": value}, output_values={"output/a.log": value}) for value in ("1:1", "1:2", "2:1")
    )
    assert compare(old, new, recipe()).verdict == "inconclusive"
    assert compare(old, new, recipe(compare={"exclude": ["log-text"]})).verdict == "identical"
    assert compare(old, other, recipe()).verdict == "different"


def test_the_recipe_can_say_what_to_compare():
    names = [
        "output/model.pt",
        "output/eval/scores.log",
        "work/p/wandb/run/x",
        "work/p/tmp/x",
        "output/tb/events.out.tfevents.1",
    ]

    def chosen(**rules):
        return list(filter(ComparedFiles(recipe(compare=rules)).has, names))

    assert chosen() == ["output/model.pt", "work/p/tmp/x"]
    assert chosen(exclude=["/tmp"]) == ["output/model.pt"]
    assert chosen(include=["eval/*.log"]) == chosen(include=["output/eval"]) == ["output/eval/scores.log"]


def test_curves_come_from_one_rank_and_skip_redrawn_progress_bars(tmp_path):
    first = "loss=3, acc=1\r\n\rloss=9]\rloss=8]\rloss=2]\n\x1b[1mloss=1e-1\x1b[0m\nloss=high\nloss=nan"
    folder = logs(tmp_path, "starting\n", first, "loss=7\n")
    folder.output.mkdir()
    (folder.output / "metrics.json").write_text('{"eval": {"f1": [0.5, 0.75]}, "name": "x"}')
    curves = metrics.read_curves(Run(folder, Record.model_construct(id="0123abcd", created=0, flags=Flags())), recipe())
    save(curves, folder.curves)

    for found in (curves, metrics.saved_curves(folder)):
        assert str({name: list(curve) for name, curve in found.declared.items()}) == str(
            {"eval.f1": [0.5, 0.75], "loss": [3.0, 2.0, 0.1, nan]}
        )
        assert list(found.printed["loss (other ranks)"]) == [7]
        assert json.dumps(metrics.last_values(found), allow_nan=False) == '{"eval.f1": 0.75, "loss": "nan", "acc": 1.0}'
    assert json.loads(folder.curves.read_text())["curves"]["loss"] == [3, 2, 0.1, "nan"]


def test_a_pattern_that_would_never_end_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "_SECONDS_A_LINE", 0.1)
    rules = recipe(metrics={"loss": "(?:a+)+(b)"})
    with pytest.raises(RunpackError, match="takes too long"):
        metrics.from_logs(metrics.logs_of(logs(tmp_path, "a" * 80 + "\n"), rules), rules, Occasion())


@pytest.mark.parametrize(
    ("failure", "cause", "verdict"),
    [
        (None, None, "inconclusive"),
        (None, "conflict", "inconclusive"),
        ({"code": 127}, "rendezvous", "inconclusive"),
        (None, "purged", "inconclusive"),
        ({"code": 1}, "purged", "inconclusive"),
        ({"code": 1}, "unmounted", "inconclusive"),
        ({"code": 1}, "disk_full", "inconclusive"),
        ({"code": 137, "rank": 0}, "out_of_memory", "inconclusive"),
        ({"code": 1, "rank": 0}, "gpu_out_of_memory", "inconclusive"),
        ({"code": 1, "rank": 1}, "nccl", "inconclusive"),
        ({"code": 1, "rank": 1}, "collective_timeout", "inconclusive"),
        ({"code": 1}, "missing_module", "different"),
        ({"code": 1}, None, "different"),
        ({"code": 127, "rank": 0}, None, "different"),
        (None, "stalled", "different"),
    ],
)
def test_a_failure_is_a_difference_only_if_it_is_the_programs_own(failure, cause, verdict):
    failed = outcome(state="failed", cause=cause, failure=failure and Failure(step="main", node="node1", **failure))
    assert compare(outcome([2, 1]), failed, recipe()).verdict == verdict


@pytest.mark.parametrize(("cause", "verdict"), [("out_of_memory", "different"), ("disk_full", "inconclusive")])
def test_the_values_before_a_failure_count_unless_a_full_disk_may_have_cut_them(cause, verdict):
    failed = outcome([2.25, 1.2], state="failed", cause=cause)
    assert compare(outcome([2.25, 1.25, 1]), failed, recipe()).verdict == verdict
