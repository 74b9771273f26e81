"""Scripts that lean on their cluster: its overlays, its shared folders and several of its nodes."""

import pytest


def test_an_overlay_and_the_script_that_activates_it_become_the_image(imported):
    result = imported("""
        #SBATCH -N 2 --gres=gpu:2
        env=/store/env.ext3
        srun singularity exec --nv --overlay $env:ro /images/cuda.sif \\
            bash -c "source /ext3/env.sh; torchrun --nnodes 2 --nproc_per_node 2 t.py"
    """)
    image = result.draft().written.image
    assert (image.source, image.overlay, image.activate) == ("/images/cuda.sif", "/store/env.ext3", "/ext3/env.sh")
    assert result.commands() == [["python", "t.py"]]
    assert not result.notes("required") and not result.notes("todo")


def test_an_overlay_that_the_program_could_write_to_is_pointed_out(imported):
    result = imported("apptainer exec -o /store/env.img:rw docker://x python t.py")
    assert result.draft().written.image.overlay == "/store/env.img"
    assert "no longer write" in result.notes("todo")[1]


@pytest.mark.parametrize(
    ("options", "activation"),
    [
        ("", "conda activate ml"),
        ("", "source /ext3/env.sh; conda activate $WHICH"),
        ("", "source /ext3/env.sh; conda activate /lustre/me/ml"),
        ("", "source /lustre/me/venv/bin/activate"),
        ("-B /lustre/me/venv:/venv", "source /venv/bin/activate"),
    ],
)
def test_an_activation_that_the_image_key_cannot_replay_stops_the_build(imported, options, activation):
    result = imported(f"apptainer exec {options} docker://x bash -c '{activation}; python t.py'")
    assert "env.PATH" in result.notes("required")[1]


@pytest.mark.parametrize(
    ("activation", "carried"),
    [
        (". /ext3/env.sh; E=ml; conda activate $E", "source /ext3/env.sh && conda activate ml"),
        ('source /opt/conda/bin/activate "a b"', "source /opt/conda/bin/activate 'a b'"),
        ("source /opt/conda.sh; source activate ml", "source /opt/conda.sh && source activate ml"),
    ],
)
def test_what_follows_the_activation_script_goes_with_it(imported, activation, carried):
    result = imported(f"apptainer exec docker://x bash -c '{activation}; python t.py'")
    assert result.draft().written.image.activate == carried
    assert not result.notes("required")


def test_the_tmp_of_the_node_under_another_name_is_the_tmp_of_the_run(imported):
    result = imported("apptainer exec -B $SLURM_TMPDIR:/local docker://x python t.py /local/a /locality")
    assert "python t.py ${{ tmp }}/a /locality" in result.text
    assert "/local became $TMPDIR" in result.notes("todo")[1]
    assert not result.notes("required")


@pytest.mark.parametrize("value", ["$(scontrol show hostnames)", "$SLURM_JOB_NODELIST"])
def test_a_wrapper_that_was_given_the_list_of_nodes_is_told_what_to_read_instead(imported, value):
    result = imported(f"#SBATCH -N 2\nexport HOSTS={value} N=$(scontrol show hostnames | wc -w)\nsrun sh node.sh")
    assert "use NODE_RANK" in result.notes("required")[2]
    assert result.draft().written.env == {"N": "${{ nodes }}"}


def test_a_wrapper_that_starts_its_own_ranks_keeps_the_rank_it_was_given(imported):
    result = imported("#SBATCH -N 2 --gres=gpu:2\nsrun bash -c 'RANK=$SLURM_PROCID bash node.sh'")
    assert result.draft().written.env == {"RANK": "${{ node_rank }}"}


def test_steps_with_different_environments_in_one_image_stop_the_build(imported):
    result = imported("""
        apptainer exec docker://x bash -c '. /opt/venv/bin/activate; python a.py'
        apptainer exec docker://x python b.py
    """)
    assert list(result.notes("required")) == [2]


def test_a_shared_folder_of_the_cluster_is_one_mount_and_needs_no_filling_in(imported):
    result = imported("export CACHE=$SCRATCH/c\napptainer exec -B $SCRATCH docker://x python t.py $SCRATCH/qa")
    assert result.draft().written.mounts == {"scratch": "${SCRATCH}"}
    assert "python t.py ${{ scratch }}/qa" in result.text
    assert not result.notes("required")


def test_a_number_of_nodes_that_was_left_to_the_command_line_is_asked_for(imported):
    line = "#SBATCH --gres=gpu:2\nsrun torchrun --nnodes $SLURM_NNODES --nproc_per_node 2 t.py"
    assert "resources.nodes" in imported(line).notes("todo")[2]
    assert not imported(f"#SBATCH -N 1\n{line}").notes("todo")


@pytest.mark.parametrize("runner", ["uv run --project . --extra gpu", "conda run --name ml --no-capture-output"])
def test_the_options_of_an_environment_runner_are_not_taken_for_the_program(imported, runner):
    assert imported(f"srun {runner} torchrun t.py").commands() == [["python", "t.py"]]


@pytest.mark.parametrize(
    ("header", "start", "cpus"),
    [("-c 12", "mpirun -n 3", 12), ("-c 4 --exclusive", "srun -n 3", 12), ("", "srun -n 3 -c 2", 6)],
)
def test_the_processes_of_a_launch_share_the_cpus_of_the_job(imported, header, start, cpus):
    assert imported(f"#SBATCH -N 1 {header}\n{start} python t.py").recipe().resources.cpus_per_node == cpus


@pytest.mark.parametrize("start", ["srun node.sh", "srun bash node.sh --fast", "./node.sh"])
def test_a_shell_script_that_moves_into_the_image_unread_is_pointed_out(imported, start):
    assert "node.sh was not read" in imported(f"#SBATCH -G 1\n{start}").notes("todo")[2]


def test_what_a_run_has_anyway_leaves_nothing_to_fill_in(imported):
    result = imported("""
        eval "$('/opt/anaconda3' 'shell.bash' 'hook')"
        export PATH=$CONDA_PREFIX/bin:$PATH
        mkdir -p $TMPDIR
        python t.py
    """)
    assert result.commands() == [["python", "t.py"]]
    assert not result.notes("required") and not result.notes("todo")
