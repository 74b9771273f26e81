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
    ("options", "activation", "folder"),
    [
        ("", "conda activate ml", "/asked"),
        ("", "source /ext3/env.sh; conda activate $WHICH", "/asked"),
        ("", "source /ext3/env.sh; conda activate /lustre/me/ml", "/lustre/me/ml"),
        ("--pwd /lustre/me", "source venv/bin/activate", "/lustre/me/venv"),
        ("-B /lustre/me/venv:/venv", "source /venv/bin/activate", "/venv"),
    ],
)
def test_an_environment_that_the_image_key_cannot_activate_is_put_on_the_path(imported, options, activation, folder):
    result = imported(f"apptainer exec {options} docker://x bash -c '{activation}; python t.py'")
    assert result.draft().written.env["PATH"].replace("${{ environment }}", "/asked") == f"{folder}/bin"
    assert bool(result.notes("required")) == (folder == "/asked")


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


@pytest.mark.parametrize("value", ["$(scontrol show hostnames | paste -s)", "$SLURM_JOB_NODELIST"])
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


def test_overlays_of_data_go_to_the_site(imported):
    result = imported("apptainer exec -o /sets/a.sqf:ro -o /me/env.ext3:ro -o /sets/b.sqf docker://x python t.py")
    assert result.draft().written.image.overlay == "/me/env.ext3"
    assert 'export APPTAINER_OVERLAY="/sets/a.sqf:ro,/sets/b.sqf:ro"' in result.site.setup
    assert not result.notes("required")


def test_the_list_of_nodes_and_its_parts_reach_the_program(imported):
    result = imported("""
        #SBATCH -N 3
        export ALL=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
        nodes=($ALL)
        scontrol show hostnames $SLURM_NODELIST > hosts
        first=${nodes[0]}
        srun python t.py $(srun -w $first hostname -i) ${#nodes[@]} $SLURMD_NODENAME hosts
    """)
    assert result.draft().written.env["ALL"] == "${{ hostnames }}"
    assert "hosts: |\n    ${{ hostnames }}\n" in result.text
    assert result.commands(nodes=5)[0][2:5] == ["@{master_addr}", "5", "@{master_addr}"]


def test_a_launcher_that_is_started_on_each_node_in_turn_is_one_step(imported):
    result = imported("""
        #SBATCH -N 3 --gres gpu:2
        rank=0
        for node in $(scontrol show hostnames); do
            srun -N 1 -n 1 -w $node torchrun --nnodes 3 --nproc_per_node 2 --node_rank $rank t.py &
            rank=$((rank + 1))
        done
        wait
    """)
    assert (result.commands(), result.recipe().resources.nodes) == ([["python", "t.py"]], 3)
    assert not result.notes("required")


@pytest.mark.parametrize(
    ("header", "line", "shape"),
    [
        ("-N 2 --ntasks-per-node 4", "srun torchrun --nnodes $SLURM_NTASKS --nproc_per_node 1", (2, 4)),
        ("-N 1 -n 1 --gres gpu:4", "torchrun --nproc_per_node ${SLURM_NTASKS_PER_NODE:-4}", (1, 4)),
        ("-N 1 --gres gpu:4", "torchrun --nproc_per_node ${SLURM_NTASKS:-2}", (1, 2)),
        ("-N 2 --gres gpu:4", "srun python $(which torchrun) --nnodes 2 --nproc_per_node 4", (2, 4)),
        ("-N 2", "srun -n 16 --gpus-per-task 1 python", (2, 8)),
    ],
)
def test_the_shape_is_the_one_that_the_script_gets(imported, header, line, shape):
    result = imported(f"#SBATCH {header}\n{line} t.py")
    got = result.recipe().resources
    assert (got.nodes, got.procs_per_node or got.gpus_per_node) == shape
    assert result.commands() == [["python", "t.py"]]


@pytest.mark.parametrize(("chosen", "seen"), [("1", "1"), ("1,0", "1,0"), ("$SLURM_LOCALID", "@{local_rank}")])
def test_a_choice_among_the_gpus_reaches_the_program(imported, chosen, seen):
    result = imported(f"#SBATCH -N 1 -n 2 -G 2\nsrun bash -c 'CUDA_VISIBLE_DEVICES={chosen} python t'")
    assert result.commands() == [["env", f"CUDA_VISIBLE_DEVICES={seen}", "python", "t"]]


def test_a_wrapper_around_the_container_moves_into_it(imported):
    result = imported("srun ./ranks.sh singularity exec docker://x python t.py")
    assert (result.draft().written.image.source, result.commands()) == (
        "docker://x",
        [["./ranks.sh", "python", "t.py"]],
    )


def test_a_container_that_is_only_named_keeps_its_mounts(imported):
    result = imported("srun --container-name ml --container-mounts /sets python t.py")
    assert result.draft().written.mounts == {"sets": "/sets"}
    assert "image" in result.notes("required")[1]


def test_a_bind_inside_the_renamed_code_moves_with_it(imported, tmp_path):
    result = imported("srun --container-image /i.sqsh --container-mounts $PWD:/w,/sets:/w/data python /w/t /w/data")
    written = result.draft().written
    assert (written.image.source, written.mounts) == ("/i.sqsh", {"data": f"{tmp_path}/data"})
    assert result.site.paths == {"data": "/sets"}


def test_an_instance_gives_its_image_and_binds_to_what_runs_in_it(imported):
    result = imported("""
        apptainer --version
        apptainer instance start -B /sets /i.sif box
        apptainer exec instance://box python t.py
        apptainer instance stop box
    """)
    written = result.draft().written
    assert (written.image.source, written.mounts) == ("/i.sif", {"sets": "/sets"})
    assert not result.notes("required")


def test_the_options_of_mpirun_are_not_taken_for_the_program(imported):
    result = imported("#SBATCH -N 2\nmpirun --npernode 3 -output-filename log -genv A 1 python t.py")
    recipe = result.recipe()
    assert (result.commands(), recipe.env, recipe.resources.procs_per_node) == ([["python", "t.py"]], {"A": "1"}, 3)
    assert recipe.steps[0].launcher == "mpi"


def test_conda_run_names_the_environment(imported):
    assert "freezes it: ml" in imported("conda run -n ml python t.py").text
    assert (
        imported("apptainer exec docker://x conda run -p /envs/ml python t.py").recipe().env["PATH"] == "/envs/ml/bin"
    )
