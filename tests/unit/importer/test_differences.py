"""Where a recipe does something else than its script, the importer says so."""

import pytest


@pytest.mark.parametrize(
    ("script", "topic", "words"),
    [
        ("python t.py > scores.json", "todo", "scores.json is no longer written"),
        ("ls data | sort > files.txt; python t.py", "todo", "files.txt is no longer written"),
        ("echo 'lr: 1' >> c.yaml; python t.py c.yaml", "required", "the content of c.yaml"),
        ("python t.py || python t.py --small", "todo", "if this fails"),
        ("for try in 1 2; do python t.py && break; done", "todo", "if this fails"),
        ("ulimit -n 65536; python t.py", "todo", "`ulimit` is left out"),
        ("find . -name '*.pt' -delete; python t.py", "todo", "`find` is left out"),
        ("python a.py; sed -i.old s/a/b/ c.yaml; python b.py", "todo", "`sed` is left out"),
        ("python t.py $TMPDIR/out; cp -r $TMPDIR/out . || true", "required", "tmp ends with the job"),
        ("conda activate a; python a.py; conda activate b; python b.py", "required", "the environment b"),
        ("export WANDB_API_KEY=${WANDB_API_KEY:-}; python t.py", "todo", "move it from env to `secrets`"),
        ("#SBATCH --environment=ml\npython t.py", "required", "the image of ml"),
        ("python t.py ${SLURM_ARRAY_TASK_ID:-0}", "todo", "No #SBATCH line has --array"),
        ("srun -n 2 --gpus-per-task 1 python t.py", "todo", "saw only its own GPUs"),
        ("srun -n 2 torchrun --nproc_per_node 1 t.py", "todo", "2 times on a node"),
        ("srun numactl -m 0 torchrun t.py", "todo", "`numactl` is left out"),
        ("torchrun --nproc_per_node $(yq .gpus c.yaml) t.py", "todo", "A count of torchrun is not known"),
        ("if [ -d /a ]; then :; else module load b; fi; python t.py", "todo", "Which modules"),
        ("yes | pip uninstall old; python t.py", "todo", "Packages are installed here"),
        ("srun -n 2 env LOCAL_RANK=0 python t.py", "todo", "was 0 in every task"),
        ("python t.py ${SCRATCH:-/tmp}", "todo", "taken to be unset"),
        ("python t.py a & python t.py b & wait", "todo", "now runs before it"),
        ('eval "$(pixi shell-hook)"; python t.py', "todo", "What pixi sets up"),
        ('eval "$CONDA_ACTIVATION_CMD"; python t.py', "todo", "What $CONDA_ACTIVATION_CMD sets up"),
        ("last=$(ls -t); python t.py ${last:+--resume $last}", "required", "else nothing"),
        ("unset SLURM_NTASKS; python t.py", "todo", "the program will see it"),
        ("export SLURM_JOB_NAME=bash; python t.py", "todo", "Lightning"),
        ("CUDA_VISIBLE_DEVICES= torchrun t.py", "todo", "sees all the GPUs"),
        ("export MASTER_ADDR=$(scontrol show hostnames | head -1)-ib; python t.py", "todo", "loses its '-ib'"),
        ("apptainer exec -B /store/t:/var/tmp docker://x python t.py", "todo", "no longer /store/t"),
    ],
)
def test_a_difference_is_named_at_its_line(imported, script, topic, words):
    assert words in imported(f"#SBATCH -G 1\n{script}").notes(topic)[2]


@pytest.mark.parametrize("script", ["python t.py > logs/t.txt", "python t.py || exit 1", "ulimit -a; python t.py"])
def test_what_changes_nothing_leaves_nothing_to_do(imported, script):
    result = imported(script)
    assert not result.notes("todo") and not result.notes("required")


def test_an_environment_that_is_only_put_on_the_path_is_the_one_to_freeze(imported):
    result = imported("export PATH=/u/.conda/envs/ml/bin:$PATH\npython t.py")
    assert result.notes("todo")[1].endswith("which freezes it: /u/.conda/envs/ml")
    assert "PATH" not in result.recipe().env


def test_a_variable_that_env_removes_does_not_reach_the_program(imported):
    assert imported("export A=1 B=2; env -u A python t.py").recipe().env.keys() == {"B"}


def test_the_folder_that_srun_changes_to_is_the_workdir(imported):
    assert "workdir: sub\n" in imported("srun --chdir=sub python t.py").text
