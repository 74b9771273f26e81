"""`runpack lint`."""

import subprocess

import pytest

from runpack.importer.api import lint_script
from tests.support.importing import SCRIPTS

ENDINGS = [
    "train",
    "train | tee log",
    "set -e; train 2>&1 | tee log",
    "set -o pipefail; train | tee log",
    "set -o pipefail; train | tee log; echo end",
    "train | tee log; exit ${PIPESTATUS[0]}",
    "train; echo end",
    "set -e; train; echo end",
    "set -e; train && echo ok; echo end",
    "set -e; train || true",
    "set -e; set +e; train; date",
    "train || exit 1; echo end",
    "train; code=$?; echo end; exit $code",
    "train; exit",
    "train; echo end; exit",
    "train; exit 0",
    "train; if [ $? -ne 0 ]; then exit 1; fi; echo end",
    "if ! train; then echo failed; fi",
    "train & wait",
    "set -e; train & pid=$!; wait $pid; echo end",
    "main() { train; }; main",
    "set -e; (train; echo in); echo end",
    "set -e; bash -c 'srun python t.py; echo in'",
    "exec srun python t.py; echo end",
]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_hidden_failure_is_reported_exactly_when_bash_hides_it(linted, tmp_path, ending):
    text = ending.replace("train", "srun python t.py")
    (tmp_path / "srun").symlink_to("/bin/false")
    real = subprocess.run(["bash", "-c", text], env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, capture_output=True)
    assert linted(text) == ([] if real.returncode else [(1, "error", "hidden-failure")])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('#SBATCH -N 2\nC="python t --rank $SLURM_PROCID"\nsrun bash -c "$C"', (2, "error", "task-variable")),
        ("#SBATCH -N 2\nsrun torchrun --nnodes 2 --node_rank $SLURM_NODEID t.py", (2, "error", "task-variable")),
        ("#SBATCH -N 2\nexport RANK=$SLURM_PROCID\nsrun python t", (2, "error", "task-variable")),
        ("set -e\n#SBATCH -N 2\npython t", (2, "error", "ignored-directive")),
        (" #SBATCH -N 2\npython t", (1, "error", "ignored-directive")),
        ("#SBATCH -J $NAME\npython t", (1, "error", "variable-in-directive")),
        ("#SBATCH --time = 5\npython t", (1, "error", "bad-directive")),
        ("#SBATCH -N 2\nsrun torchrun --nnodes 4 t.py", (2, "error", "counts")),
        ("#SBATCH -N 2\ntorchrun --nnodes 2 t.py", (2, "error", "counts")),
        ("#SBATCH --gres=gpu:4\ntorchrun --nproc_per_node 8 t.py", (2, "error", "counts")),
        ("#SBATCH --gres=gpu:4\ntorchrun --nproc_per_node 2 t.py", (2, "warning", "counts")),
        ("#SBATCH -N 1 --ntasks-per-node 4\nsrun torchrun --nproc_per_node 4 t.py", (2, "error", "counts")),
        ("#SBATCH -N 2\nsrun python t.py --num_nodes 4", (2, "error", "counts")),
        ("export MASTER_PORT=29500\npython t", (1, "warning", "fixed-port")),
        ("P=29500\ntorchrun --rdzv-endpoint=host:$P t.py", (1, "warning", "fixed-port")),
        ("cat > ds.json <<E\n{}\nE\npython t --config ds.json", (1, "warning", "shared-config")),
        ("srun --jobid 12345 python t", (1, "error", "fixed-jobid")),
        ("export WANDB_API_KEY=" + "0123456789" * 4 + "\npython t", (1, "error", "secret")),
    ],
)
def test_each_bug_is_found_on_its_line(linted, text, expected):
    assert linted(text.encode()) == [expected]


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("true\nA=\"--a ${ROOT/a.json \\\n --b ${B} \\\n --c ${ROOT/c.json \\\n\"\nsrun bash -c '$A'", [2, 4]),
        ('true\nA="one\nB="two"\nC="three"\npython t', [2]),
        ("true\necho it's\npython t", [2]),
        ("true\nif true; then\n  for a in b; do\n    python t\n  done\n", [2]),
        ("if true; then\n  for a in b; do\n    python t\nfi\n", [2]),
        ("true\ncat <<END\n{}\n  END\npython t", [2]),
        ("true\nA=$(date\npython t", [2]),
        ("true\nA=(a b\npython t", [2]),
        ("true\npython t\nfi", [3]),
        ("true\nif true\n  python t\nfi", [2]),
        ("true\npython t | | tee", [2]),
        ("true\npython t --a \\ ", [2]),
        ("true\npython\N{NO-BREAK SPACE}t", [2]),
    ],
)
def test_a_syntax_error_points_at_the_line_that_opened_it(linted, text, lines):
    assert linted(text) == [(line, "error", "syntax") for line in lines]


@pytest.mark.parametrize("script", sorted(SCRIPTS.glob("*.slurm")), ids=lambda path: path.name)
def test_a_correct_script_gets_no_findings(script):
    assert lint_script(script, ["a", "--fast"]) == []


def test_the_header_of_a_script_in_a_heredoc_is_no_stray_one(linted):
    assert linted("true\nsbatch <<E\n#SBATCH -N 2\nE\n") == [(2, "warning", "not-followed")]
