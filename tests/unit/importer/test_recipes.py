"""What `runpack import` makes of each idiom."""

import json

import pytest

from runpack.base.errors import RunpackError
from runpack.launchers import LAUNCHERS
from runpack.recipe import draft
from tests.support.importing import SCRIPTS

TOKEN = "hf_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3o"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-N 2 --ntasks-per-node=4 --gres=gpu:a100:4 -c 3", (2, 4, None, 12, "a100")),
        ("-N2 -n8 --gpus-per-task 1", (2, 4, None, None, None)),
        ("--nodes 2 --tasks-per-node 1 --gpus=8", (2, 4, 1, None, None)),
        ("-n 8 --ntasks-per-node=2 --gpus-per-node=mi250:8", (4, 8, 2, None, "mi250")),
        ("--nodes=2-4 --ntasks-per-gpu=1 --gres gpu:2,nvme:10", (2, 2, None, None, None)),
    ],
)
def test_every_way_to_ask_for_gpus_becomes_a_count_for_each_node(imported, options, expected):
    got = imported(f"#SBATCH {options}\nsrun python t.py").recipe().resources
    assert (got.nodes, got.gpus_per_node, got.procs_per_node, got.cpus_per_node, got.gpu_type) == expected


def test_what_belongs_to_the_cluster_goes_to_a_site_file_and_unknown_options_are_kept(imported):
    result = imported("""
        #SBATCH -A lab -p gpu -x n[1,2] --time 20:00:00 --mem=64gb
        #SBATCH --site-own fast --comment "two words" --exclusive --bbf=/etc/x
        module load cuda/12.1
        srun --mpi=pmix python t.py
    """)
    assert result.recipe().resources.options() == {
        "time": "20:00:00",
        "mem": "64G",
        "site-own": "fast",
        "comment": "two words",
        "exclusive": None,
    }
    site = result.site
    assert site.resources.options() == {"account": "lab", "partition": "gpu", "exclude": "n[1,2]", "bbf": "/etc/x"}
    assert (site.setup, site.srun) == (("module load cuda/12.1",), ("--mpi=pmix",))


def test_the_image_and_binds_of_singularity_are_taken(imported):
    result = imported("""
        export SINGULARITY_BIND=/usr/lib64/libfabric.so APPTAINERENV_A=1
        srun apptainer -q exec --rocm -B /x/a,/x/b:/x/b:ro -B"/x/c:/data" --env B=2 $WORK/i.sif python t.py
    """)
    written = result.draft().written
    assert (written.image.source, written.env) == ("${WORK}/i.sif", {"A": "1", "B": "2"})
    assert (written.inputs, written.mounts) == ({"b": "/x/b"}, {"a": "/x/a", "data": "/data"})
    assert result.site.paths == {"data": "/x/c"}
    assert result.site.binds == ("/usr/lib64/libfabric.so:/usr/lib64/libfabric.so",)


def test_code_that_pyxis_mounts_under_another_name_is_frozen_in_place(imported, tmp_path):
    result = imported("""
        srun --container-image=nvcr.io#nvidia/pytorch:24.01-py3 --container-mounts=$PWD:/w --container-workdir /w \\
            python /w/t.py /work
    """)
    written = result.draft().written
    assert (written.image.source, written.mounts) == ("docker://nvcr.io/nvidia/pytorch:24.01-py3", {})
    assert (result.recipe().workdir, result.commands()) == (str(tmp_path), [["python", f"{tmp_path}/t.py", "/work"]])


def test_the_image_and_volumes_of_shifter_are_taken(imported):
    result = imported("#SBATCH --image=docker:lab/torch:1\nsrun shifter -V /x/a:/a -V /x/b:/b python t.py")
    assert (result.draft().written.image.source, result.commands()) == ("docker://lab/torch:1", [["python", "t.py"]])
    assert result.site.paths == {"a": "/x/a", "b": "/x/b"}


@pytest.mark.parametrize(
    ("line", "launcher", "options", "local_rank"),
    [
        (
            "torchrun --nnodes 2 --nproc-per-node gpu --rdzv_id $RANDOM --rdzv_endpoint $H:1 --tee 3",
            "torchrun",
            ("--tee=3",),
            False,
        ),
        ("python -m torch.distributed.launch --nnodes=2 --nproc_per_node=4 --node_rank=$R", "torchrun", (), True),
        (
            "accelerate launch --num_machines 2 --num_processes 8 --mixed_precision bf16",
            "accelerate",
            ("--mixed_precision=bf16",),
            False,
        ),
        ("deepspeed --num_nodes 2 --num_gpus 4 --hostfile $F --no_local_rank", "deepspeed", (), False),
    ],
)
def test_a_launcher_keeps_its_own_options_and_loses_the_plumbing(imported, line, launcher, options, local_rank):
    result = imported(f"#SBATCH -N 2 --gres=gpu:4\nsrun {line} t.py --lr 1")
    (step,) = result.recipe().steps
    assert (step.launcher, step.launcher_options, step.passes_local_rank) == (launcher, options, local_rank)
    assert step.command == ("python", "t.py", "--lr", "1")
    assert not result.notes("required")


def test_a_wrapper_that_runs_once_on_each_node_stays_so(imported):
    recipe = imported("#SBATCH -N 2 --gres=gpu:4\nsrun bash node.sh").recipe()
    assert (recipe.steps[0].launcher, recipe.resources.procs_per_node) == ("node", None)


def test_a_wrapper_that_the_script_writes_is_read_too(imported):
    result = imported("""
        #SBATCH -N 2
        cat > node.sh <<'END'
        exec torchrun --nnodes $SLURM_NNODES --node_rank $SLURM_NODEID t.py "$@"
        END
        srun bash node.sh --lr 1
    """)
    assert (result.recipe().steps[0].launcher, result.commands()) == ("torchrun", [["python", "t.py", "--lr", "1"]])


def test_counts_follow_the_shape_of_the_run_and_settings_become_params(imported):
    result = imported((SCRIPTS / "task_per_gpu.slurm").read_text())
    (point,) = result.points(nodes=5, params={"micro": 3})
    assert json.loads(point.configs["zero.json"])["train_batch_size"] == 30
    assert "--num_nodes 5 --devices 2" in " ".join(point.steps[0].command)
    assert result.recipe().params == {"micro": 4, "stage": 2, "out": "results/per-gpu"}
    assert not {"CMD", "MASTER_PORT", "WORLD_SIZE"} & point.steps[0].env.keys()


def test_a_number_that_only_happens_to_equal_a_count_stays(imported):
    result = imported("#SBATCH -N 2\nEPOCHS=2\nsrun python t.py --epochs $EPOCHS --num_nodes 7 --gpus 1 2")
    assert result.commands(nodes=4) == [["python", "t.py", "--epochs", "2", "--num_nodes", "7", "--gpus", "1", "2"]]


def test_a_setting_that_cannot_change_alone_is_no_param_or_says_so(imported):
    result = imported("FILE=a.txt\nSIZE=13\n((SIZE > 7)) && LR=1\npython t $FILE ${FILE%.*} $SIZE $LR")
    assert result.recipe().params == {"size": 13, "lr": 1}
    assert "size: 13  # the script tests this on line 3" in result.text


def test_nested_loops_become_a_sweep_of_steps(imported):
    recipe = imported((SCRIPTS / "grid.slurm").read_text()).recipe()
    assert len(recipe.steps) == 2
    assert recipe.sweep == {
        "model": (
            {"name": "small-1b", "model_part": "small", "batch": 8},
            {"name": "large-7b", "model_part": "large", "batch": 2},
        ),
        "seed": (1, 2),
    }


def test_a_launch_in_the_outer_loop_runs_once_for_each_of_its_values(imported):
    result = imported("for m in a b; do python base $m; for s in 1 2; do python t $m $s; done; done")
    assert [" ".join(words[1:]) for words in result.commands()] == [
        "base a",
        "t a 1",
        "t a 2",
        "base b",
        "t b 1",
        "t b 2",
    ]
    assert len(result.points()) == 4


@pytest.mark.parametrize(
    "text",
    [
        "for s in 1 2; do python t $s; done; python t all",
        "python t 1; for s in 2 all; do python t $s; done",
        "previous=1; for s in 2 all; do python t $previous; previous=$s; done; python t $previous",
    ],
)
def test_a_loop_with_work_before_or_after_it_stays_in_order(imported, text):
    result = imported(text)
    assert (len(result.points()), [words[2] for words in result.commands()]) == (1, ["1", "2", "all"])


def test_array_tasks_that_do_different_things_each_do_their_own(imported):
    result = imported("#SBATCH -a 1,5%1\nif [ $SLURM_ARRAY_TASK_ID = 1 ]; then python a; else python b --x; fi")
    assert [[step.command for step in point.steps] for point in result.points()] == [
        [("python", "a")],
        [("python", "b", "--x")],
    ]
    assert result.recipe().max_parallel == 1


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("true\npython t $DATA/x", 2),
        ("model=$1\npython t $model", 1),
        ("n=$(wc -l < list)\npython t $n", 1),
        ("a=--x\nif [ -f last.ckpt ]; then a+=' --resume'; fi\npython t $a", 2),
        ("true\nif [ -f last.ckpt ]; then python resume; else python start; fi", 2),
        ("true\nfor f in configs/*.yaml; do python t $f; done", 2),
        ("true\nwhile read -r row; do python t $row; done < list", 2),
        ("cat data.zst | tar x -C $TMPDIR\npython t", 1),
        ("cat > fixed.yaml <<E\na: 1\nE\npython t", 1),
        ("sed s/a/b/ in.yaml > out.yaml\npython t out.yaml", 1),
        ("singularity exec --overlay x.ext3:ro --overlay /tmp/y.sqsh i.sif python t", 1),
        ("cat prompts.txt | python t", 1),
        ("warm-cache /data\n[ $# = 0 ] && exit 1\npython t", 2),
        ("python serve &\npython t", 1),
        ("python t \\ \n  --lr 1", 2),
        ("torchrun --nnodes $NODES --nproc_per_node 2 t.py", 1),
        ("#SBATCH --time=soon\npython t", 1),
        ("#SBATCH -N $NODES\nsrun python t", 1),
    ],
)
def test_what_cannot_be_known_stops_the_build_and_names_its_line(imported, text, line):
    result = imported(text)
    assert list(result.notes("required")) == [line]
    assert f"# TODO (line {line})" in result.text
    with pytest.raises(RunpackError, match=r"runpack.yaml:\d+: "):
        draft.from_file(result.imported.recipe, {}, LAUNCHERS)


def test_an_open_param_takes_the_place_of_the_unknown_value(imported):
    result = imported("source $SITE/env.sh\nroot=$1\nshift\npython t ${root}data $1 $DATA/x")
    assert result.commands(root="/r/", arg2="b", data="/s") == [["python", "t", "/r/data", "b", "/s/x"]]
    assert "$SITE/env.sh is sourced" in result.notes("todo")[1]


def test_a_program_that_may_be_a_tool_of_the_host_is_pointed_out(imported):
    assert list(imported("site-tool --pause\npython t").notes("todo")) == [1]


def test_a_script_in_the_working_folder_is_found_as_srun_finds_it(imported):
    assert imported("srun node.sh").commands() == [["./node.sh"]]


def test_unknown_options_of_srun_do_not_hide_the_launcher(imported):
    result = imported('[ -d /site ] && EXTRA=--own\nsrun $EXTRA -l "${MORE[@]}" torchrun t.py')
    assert (result.recipe().steps[0].launcher, result.commands()) == ("torchrun", [["python", "t.py"]])
    assert "$EXTRA" in result.text and "$MORE" in result.text


def test_a_job_that_submits_its_successor_is_told_of_requeue(imported):
    result = imported("#SBATCH -t 5\nsbatch --dependency=afterany:$SLURM_JOB_ID job.slurm\npython t")
    assert "requeue" in result.notes("todo")[2]


def test_a_choice_among_the_gpus_is_not_dropped_in_silence(imported):
    assert "CUDA_VISIBLE_DEVICES" in imported("#SBATCH -G 4\nCUDA_VISIBLE_DEVICES=0 torchrun t").notes("todo")[2]


def test_secrets_become_names_and_are_written_nowhere(imported):
    key = "0123456789abcdef" * 2 + "01234567"
    result = imported(f"""
        export HF_TOKEN={TOKEN} DB_PASSWORD=correct-horse MAX_TOKEN=512 API_KEY=$(cat ~/.key)
        wandb login {key}
        EXTRA="--hub {TOKEN}"
        python t $EXTRA --api-key battery-staple
        echo '{{"token": "{TOKEN}"}}' > hub.json; python t hub.json
    """)
    assert set(result.recipe().secrets) == {"HF_TOKEN", "DB_PASSWORD", "API_KEY", "WANDB_API_KEY"}
    assert result.recipe().env == {"MAX_TOKEN": "512"}
    assert list(result.notes("required")) == [3, 4, 5]
    for secret in (TOKEN, key, "correct-horse", "battery-staple"):
        assert secret not in result.text + repr(result.imported)


@pytest.mark.parametrize(
    ("text", "way_forward"),
    [
        ("for lr in 1 2; do sbatch train.slurm $lr; done", "sweep"),
        ("id=$(sbatch --parsable a.slurm)", "--after"),
        ("for n in $(scontrol show hostnames); do ssh $n python t.py & done", "launcher: node"),
        ("for n in a b; do srun -N1 -w $n python t.py & done; wait", "launcher: node"),
        ("for model; do python t.py $model; done", "-- ARGS"),
    ],
)
def test_a_script_that_cannot_be_a_recipe_is_told_the_way_forward(imported, tmp_path, text, way_forward):
    with pytest.raises(RunpackError, match=r"job.slurm:1: ") as refusal:
        imported(text)
    assert way_forward in refusal.value.hint
    assert not (tmp_path / "runpack.yaml").exists()


@pytest.mark.parametrize("name", ["task_per_gpu.slurm", "torchrun.slurm", "array.slurm"])
def test_line_ends_a_bom_or_no_shebang_change_nothing(imported, name):
    clean = (SCRIPTS / name).read_bytes()
    expected = imported(clean).text
    for variant in (clean.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + clean, clean.removeprefix(b"#!/bin/bash")):
        assert imported(variant).text == expected
