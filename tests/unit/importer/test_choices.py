"""Scripts whose way depends on arguments that were not given, or on tests that only a run can decide."""

import pytest


@pytest.mark.parametrize(
    "check",
    [
        "if [ $# -ne 2 ]; then echo usage; exit 1; fi; model=$1 size=$2",
        "model=${1:-} size=${2:-}; [[ -z $model || -z $size ]] && exit 1",
        'model= size=; while getopts m:s: o; do :; done; [ -n "$model" ] || exit 1; [ -n "$size" ] || exit 1',
    ],
)
def test_what_a_script_stops_for_becomes_a_param(imported, check):
    result = imported(f"{check}\npython t $model $size")
    assert result.notes("required")
    assert "give them after --" in result.text
    assert result.commands(model="t5", size=3) == [["python", "t", "t5", "3"]]


@pytest.mark.parametrize("ending", ["*) exit 1;;", ""])
def test_no_case_is_chosen_for_an_argument_that_is_needed(imported, ending):
    result = imported(f"case $1 in a) python t 1;;\nb) python t 2;; {ending} esac")
    assert result.commands(runs_line_1="true", runs_line_2="false") == [["python", "t", "1"]]
    assert result.commands(runs_line_1="false", runs_line_2="true") == [["python", "t", "2"]]


def test_a_value_that_a_needed_argument_chooses_is_asked_for(imported):
    result = imported("case $1 in a) lr=1;; b) lr=2;; *) exit 1;; esac\npython t $lr")
    assert result.commands(lr=7) == [["python", "t", "7"]]


def test_launches_that_depend_on_a_file_get_a_switch(imported):
    result = imported("""
        set -e
        [ -f data.bin ] || python prepare
        if [ -f last.ckpt ]; then
            python resume
        else
            python start
        fi
    """)
    assert result.commands(runs_line_2="true", runs_line_4="false") == [["python", "prepare"], ["python", "start"]]
    assert result.commands(runs_line_2="false", runs_line_4="true") == [["python", "resume"]]
    assert not result.imported.findings


def test_a_test_that_differs_by_rank_gets_no_switch(imported):
    result = imported("#SBATCH -N 2\nsrun bash -c 'if [ $SLURM_PROCID = 0 ]; then python a; fi; python b'")
    assert "follows one case" in result.notes("required")[2]


def test_an_argument_that_is_needed_is_also_among_those_passed_on(imported):
    result = imported('[ -z "$1" ] && exit 1\npython a "$@"; shift; python b $1')
    assert result.commands(arg1="x", arg2="y") == [["python", "a", "x"], ["python", "b", "y"]]
