"""Copies around the work, and steps in other folders."""

import subprocess
from pathlib import Path

import pytest


def run_steps(result, tmp):
    for words in result.commands():
        subprocess.run([word.replace("@{tmp}", str(tmp)) for word in words], check=True)


def test_data_reaches_the_tmp_of_the_node_and_results_come_back(imported, tmp_path_factory):
    Path("corpus.txt").write_text("words")
    subprocess.run(["tar", "cf", "data.tar", "corpus.txt"], check=True)
    result = imported("""
        export SEED=1
        mkdir -p $SLURM_TMPDIR/data results
        tar xf data.tar -C $SLURM_TMPDIR/data
        cd $SLURM_TMPDIR/data
        sh -c 'split corpus.txt part.'
        cp $SLURM_TMPDIR/data/part.* $SLURM_SUBMIT_DIR/results
    """)
    assert not result.notes("required")
    assert result.recipe().env == {"SEED": "1"}
    run_steps(result, tmp_path_factory.mktemp("node"))
    assert Path("results/part.aa").read_text() == "words"


@pytest.mark.parametrize("copy", ["srun --ntasks-per-node 1 cp d.bin $TMPDIR", "sbcast -f d.bin $TMPDIR/d.bin"])
def test_a_copy_for_each_node_runs_once_on_each_and_leaves_the_shape_alone(imported, copy):
    result = imported(f"#SBATCH -N 2 --ntasks-per-node 4 --gres gpu:4\n{copy}\nsrun apptainer exec docker://x python t")
    assert [step.launcher for step in result.recipe().steps] == ["node", "srun"]
    assert not result.notes("required")


def test_a_copy_that_only_tidies_up_is_no_step(imported):
    assert imported("python t\ncp slurm.out logs/").commands() == [["python", "t"]]


def test_a_step_in_another_folder_enters_it(imported):
    result = imported("cd data; python prepare.py; cd ..; torchrun t.py")
    assert result.commands() == [["env", "-C", "data", "python", "prepare.py"], ["python", "t.py"]]
    assert not result.notes("required")
