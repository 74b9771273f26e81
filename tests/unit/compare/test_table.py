"""How runs are ranked, and which of their settings get a column."""

import math

import pytest

from runpack import RunpackError
from runpack.compare.entrants import Entrant
from runpack.compare.settings import Key, Settings
from runpack.compare.table import make_table, number_texts


def run(name, state="completed", settings=None, packages=None, **values):
    given = Settings({Key(*key.split()): text for key, text in (settings or {}).items()}, packages or {})
    return Entrant(name, name, state, given, values, {}, frozenset(), (), load=None)


def ranking(runs, sort=None):
    table = make_table(runs, sort, ())
    return " ".join(row.name + "*" * table.is_best(row) for row in table.rows)


def test_only_a_completed_run_with_a_finite_value_is_the_best_and_all_that_tie_are():
    runs = [run("silent"), run("nan", loss=math.nan), run("failed", "failed", loss=0.1), run("worse", loss=3.0)]
    runs += [run("a", loss=2.0), run("b", loss=2.0), run("minus", loss=-math.inf)]

    assert ranking(runs) == "a* b* worse failed nan minus silent"


def test_nothing_is_the_best_until_a_name_or_the_user_tells_which_way_is_better():
    runs = [run("high", energy=2.0), run("low", energy=1.0)]

    assert ranking(runs) == "low high"
    assert ranking(runs, "energy:max") == "high* low"
    with pytest.raises(RunpackError, match='has the metric "enrgy"'):
        ranking(runs, "enrgy")


def test_the_user_can_turn_a_ranking_round_and_is_told_the_metric_that_a_typo_meant():
    runs = [run("low", loss=1.0, val_accuracy=0.9), run("high", loss=2.0, val_accuracy=0.8)]
    runs += [run("nan", loss=math.nan), run("failed", "failed", loss=3.0)]

    assert ranking(runs, "loss:max") == "high* low failed nan"
    with pytest.raises(RunpackError) as refusal:
        ranking(runs, "val_acuracy")
    assert "val_accuracy" in refusal.value.hint


def test_a_column_is_for_what_differs_and_is_not_told_by_another():
    def settings(lr, commit, code):
        return {"param lr": lr, "param seed": "0", "code commit": commit, "code code": code, "image image": commit}

    first = run("a", settings=settings("1", "c1", "x") | {"hardware gpu": "H100"}, packages={"torch": "2.1"})
    second = run("b", settings=settings("2", "c2+", "y"), packages={"torch": "2.2"})
    edited = run("c", settings=settings("2", "c2+", "z"), packages={"torch": "2.2"})

    columns = make_table([first, second], None, ()).settings
    assert columns == {"lr": ["1", "2"], "commit": ["c1", "c2+"], "torch": ["2.1", "2.2"]}
    assert make_table([second, edited], None, ()).settings == {"code": ["y", "z"]}


def test_numbers_get_the_digits_that_tell_the_best_from_the_next():
    assert number_texts([0.5, 0.25, None]) == ["0.5000", "0.2500", "-"]
    assert number_texts([0.912341, 0.912349]) == ["0.91234", "0.91235"]
