"""A finished step runs again when, and only when, a later one may need what it left in a temporary folder."""

from tests.support.staging import resumed_output


def test_resume_stages_again_and_does_not_train_again(lab):
    said = resumed_output(lab, "tmp", "var", "shm", "train", "use")

    assert said == ["ran tmp", "ran var", "ran shm", "ran use", "sees empty shm tmp var"]


def test_what_was_staged_in_the_tmp_of_another_node_is_staged_again(slurm_lab):
    said = resumed_output(slurm_lab, "second-tmp, launcher: node", "use", flags=["--nodes=2"])

    assert said == ["ran second-tmp", "ran use", "sees"]
