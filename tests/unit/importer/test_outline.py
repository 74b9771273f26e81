"""What the reading of a script finds for the build."""

from runpack.importer.outline import outline


def read(folder, text, *arguments, **variables):
    return outline(text, arguments, str(folder), {"HOME": "/home/me", "PATH": "/bin", **variables})


def test_it_follows_variables_arguments_and_sourced_files(tmp_path):
    (tmp_path / "start.sh").write_text('ml cuda/$CUDA\nsource "$ENVS/$1/bin/activate"\ncd /work/repo')
    found = read(tmp_path, 'CUDA=12\n. ./start.sh\nsrun -N 2 bash -c "python train.py $RANDOM"', "fit", ENVS="/envs")

    assert (found.module_calls, found.environments) == ([["load", "cuda/12"]], ["/envs/fit"])
    assert [(command.words, command.folder) for command in found.commands] == [
        (("python", "train.py", "\0"), "/work/repo")
    ]


def test_the_environment_of_the_first_program_is_told_from_later_ones(tmp_path):
    found = read(tmp_path, "source activate\nconda activate a\npython x.py\nconda run -n b python y.py")
    assert (found.environments[found.before_first_command - 1], found.environments[-1]) == ("a", "b")


def test_what_happens_in_an_image_is_not_the_hosts(tmp_path):
    found = read(tmp_path, "srun apptainer exec --nv -B /a x.sif bash -c 'source /ext3/bin/activate; ml b'")
    assert (found.images, found.environments, found.module_calls) == ([f"{tmp_path}/x.sif"], [], [])


def test_what_was_found_stands_where_the_script_cannot_be_followed(tmp_path):
    assert read(tmp_path, "conda activate a\nwhile :; do :; done").environments == ["a"]
    assert read(tmp_path, "if then").environments == []


def test_an_environment_is_found_through_a_link_that_the_script_makes(tmp_path):
    (tmp_path / "envs/v2/conda-meta").mkdir(parents=True)
    (tmp_path / "envs/latest").symlink_to("v2")
    script = "L=pinned\nif [[ ! -e $L ]]; then T=$(readlink -f $ENVS/latest); ln -ns $T $L; fi\nconda activate $L"
    assert read(tmp_path, script, ENVS=f"{tmp_path}/envs").environments == [f"{tmp_path}/envs/v2"]
