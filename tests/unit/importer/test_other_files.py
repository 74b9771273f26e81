"""Settings that a script takes from other files of its project."""

from pathlib import Path

import pytest

ARRAY = "#SBATCH --array=1-2\n"


@pytest.mark.parametrize(
    "pick",
    [
        'row=$(sed -n "${SLURM_ARRAY_TASK_ID}p" grid.txt)',
        "row=$(cat grid.txt | head -n $SLURM_ARRAY_TASK_ID | tail -n 1)",
        "row=$(awk -v n=$SLURM_ARRAY_TASK_ID 'NR==n' < grid.txt)",
        "mapfile -t rows < grid.txt; row=${rows[SLURM_ARRAY_TASK_ID - 1]}",
    ],
)
def test_each_task_of_an_array_gets_its_own_line_of_a_file(imported, pick):
    Path("grid.txt").write_text("--lr 1\n--lr 2\n--lr 3\n")
    result = imported(f"{ARRAY}{pick}\npython t $row")
    assert result.commands() == [["python", "t", "--lr", "1"], ["python", "t", "--lr", "2"]]
    assert "grid.txt was read on import" in result.text
    assert not result.notes("required")


@pytest.mark.parametrize(
    "pick",
    [
        'lr=$(sed -n "${SLURM_ARRAY_TASK_ID}p" missing.txt)',
        'row=$(sed -n "${SLURM_ARRAY_TASK_ID}p" missing.txt); read -r lr rest <<< "$row"',
        "names=(x a b); name=${names[$SLURM_ARRAY_TASK_ID]}; lr=$(yq .lr $name.yaml)",
        "source /site/grid.sh; lr=${RATES[$SLURM_ARRAY_TASK_ID]}",
    ],
)
def test_a_setting_that_cannot_be_read_is_asked_for_once_for_each_task(imported, pick):
    result = imported(f"{ARRAY}{pick}\npython t $lr")
    assert "task.lr" in result.notes("required")[2]
    result.imported.recipe.write_text(result.text.replace("lr: TODO", "lr: [a, b]", 1).replace("lr: TODO", "lr: c"))
    assert result.commands() == [["python", "t", "a", "b"], ["python", "t", "c"]]


def test_a_loop_over_the_lines_of_a_file_is_a_sweep(imported):
    Path("models").write_text("small 8\nlarge 2\n")
    result = imported("while read -r model batch; do python t $model $batch; done < models")
    assert [point.steps[0].command[2:] for point in result.points()] == [("small", "8"), ("large", "2")]


def test_a_sourced_file_gives_its_variables_and_keeps_its_secrets(imported):
    Path("slurm").mkdir()
    Path("slurm/env.sh").write_text('. "$(dirname $BASH_SOURCE)/more.sh" 7\nexport A=1 DB_PASSWORD=correct-horse\n')
    Path("slurm/more.sh").write_text("module load cuda\nSEED=$1\nreturn\nSEED=0\n")
    result = imported("source slurm/env.sh\npython t $SEED")
    assert (result.commands(), result.recipe().env) == ([["python", "t", "7"]], {"A": "1"})
    assert list(result.site.setup) == ["module load cuda"]
    assert "correct-horse" not in result.text
    assert not result.imported.findings


def test_only_lists_and_scripts_of_the_project_are_read(imported, tmp_path_factory):
    outside = tmp_path_factory.mktemp("site") / "env.sh"
    outside.write_text("A=1\nB=2\n")
    Path("link.sh").symlink_to(outside)
    Path("broken.sh").write_text("A='1\n")
    Path("key").write_text("one-line\n")
    result = imported(f"source {outside}; source link.sh; source broken.sh\npython t $A $(cat key)")
    assert result.text.count("was not read") == 3
    assert result.commands() == [["python", "t", "2", "2"]]


def test_a_file_that_an_earlier_step_may_rewrite_is_not_read(imported):
    Path("best").write_text("a\nb\n")
    assert imported("python search\npython t $(head -n 1 best)").notes("required")


@pytest.mark.parametrize(
    ("wrapper", "command"),
    [('conda activate ml\nsrun python t "$@"', ["python", "t", "x"]), ('python t "$@"', ["bash", "run.sh", "x"])],
)
def test_a_started_script_is_followed_only_if_it_cannot_run_in_the_image(imported, wrapper, command):
    Path("run.sh").write_text(wrapper)
    assert imported("bash run.sh x").commands() == [command]


@pytest.mark.parametrize(
    "text",
    ["for c in *.cfg; do python t $c; done", f"{ARRAY}all=(*.cfg); python t ${{all[SLURM_ARRAY_TASK_ID - 1]}}"],
)
def test_each_file_that_a_glob_finds_is_a_point(imported, text):
    for name in ("b.cfg", "a.cfg"):
        Path(name).touch()
    result = imported(text)
    assert [point.steps[0].command[2:] for point in result.points()] == [("a.cfg",), ("b.cfg",)]
    assert not result.notes("required")


def test_a_file_that_is_sourced_if_it_exists_leaves_nothing_to_fill_in(imported):
    Path(".env").write_text("A=1\n")
    result = imported("[ -f .env ] && . ./.env\n[ -f key ] && export HF_TOKEN=$(cat key)\npython t $A")
    assert (result.commands(), result.recipe().secrets) == ([["python", "t", "1"]], ("HF_TOKEN",))
    assert not result.notes("required")
