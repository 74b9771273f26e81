"""The script that replays `image.activate`, under this machine's bash."""

import subprocess

import pytest

from runpack.freeze.image.source import SCRIPTS


@pytest.mark.parametrize(
    ("activate", "chosen"),
    [
        ("./an env.sh", "base"),
        ("source './an env.sh' ml", "ml"),
        (". './an env.sh' && choose ml", "ml"),
        ("source ./absent.sh && export CHOSEN=ml", None),
    ],
)
def test_activate_is_a_path_or_commands_and_a_failure_freezes_nothing(tmp_path, activate, chosen):
    (tmp_path / "an env.sh").write_text('choose() { echo noise; export CHOSEN=$1; }\nchoose "${1:-base}"\n')
    argv = ["bash", SCRIPTS / "activate_in_image.sh", activate]
    answer = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=False)
    after = dict(entry.split("=", 1) for entry in answer.stdout.partition("\0\0")[2].split("\0") if entry)
    assert (after.get("CHOSEN"), answer.returncode) == (chosen, 0 if chosen else 1)
    assert "noise" not in answer.stdout
