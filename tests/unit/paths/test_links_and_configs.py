"""A run sees all of its data, and says when that is not what it was."""

import pytest

from runpack.base.errors import RunpackError
from runpack.paths import discover
from runpack.paths.links import link_targets
from tests.support.trees import write


def test_an_input_that_links_into_the_system_is_refused_but_a_venv_in_it_is_not(tmp_path):
    (tmp_path / "python").symlink_to("/bin/sh")
    assert link_targets(str(tmp_path), None, is_data=True) == []

    (tmp_path / "words").symlink_to("/etc/passwd")
    with pytest.raises(RunpackError, match="sees the image and not the host"):
        link_targets(str(tmp_path), None, is_data=True)


@pytest.mark.parametrize("value", ["${paths.output_dir}{0}", '"$(pwd){0}"', "[${a.b}{0}, x]", "runs/[0-9]{0}"])
def test_the_tail_of_an_interpolation_is_no_host_path(tmp_path, value):
    text = "dir: " + value.replace("{0}", str(tmp_path))

    assert tmp_path not in set(discover.in_config(text, tmp_path / "project"))


def test_any_number_of_configs_is_followed(tmp_path):
    for number in range(300):
        (tmp_path / f"{number}.yaml").write_text(f"base: {number + 1}.yaml\n")
    (tmp_path / "300.yaml").write_text(f"data: {tmp_path}/data\n")

    assert tmp_path / "data" in discover.through_configs([tmp_path / "0.yaml"], tmp_path)


def test_no_link_of_an_input_is_passed_over_however_many_there_are(tmp_path):
    write(tmp_path, {"raw/common/x": ""} | {f"raw/rare-{folder}/x": "" for folder in range(10)})
    for folder in range(10):
        (view := tmp_path / f"view/{folder}").mkdir(parents=True)
        for number in range(500):
            (view / str(number)).symlink_to(tmp_path / "raw" / ("common" if number else f"rare-{folder}") / "x")

    assert sorted(link_targets(f"{tmp_path}/view", None, True)) == sorted(map(str, tmp_path.glob("raw/*")))
