"""Which host paths a word or a config names."""

import json

import pytest

from runpack.paths import classify, discover


@pytest.mark.parametrize(
    "form", ["data.dirs=[{a},{b}]", '--dirs=["{a}", "{b}"]', "{a}/*.tar,{b}/*.tar", "{a}/%d.tar,{b}/%d.tar", "{a}:{b}"]
)
def test_each_path_of_a_list_is_found(tmp_path, form):
    folders = {name: tmp_path / name for name in "ab"}
    for folder in folders.values():
        folder.mkdir()

    assert set(discover.in_words([form.format(**folders)], tmp_path / "a/..")) >= set(folders.values())
    assert set(discover.in_config("dirs: [{a}, {b}]".format(**folders), tmp_path)) >= set(folders.values())


def test_a_prefix_in_a_list_is_found(tmp_path):
    (tmp_path / "corpus.bin").touch()

    assert tmp_path / "corpus" in set(discover.in_config(f"data_prefix: [1.0, {tmp_path}/corpus]", tmp_path))


def test_a_config_of_one_long_line_is_read_to_its_end(tmp_path):
    text = json.dumps({"train": list(range(100_000)), "root": str(tmp_path / "data")})

    assert tmp_path / "data" in set(discover.in_config(text, tmp_path))


def test_only_the_real_library_folders_belong_to_the_image():
    assert [
        path for path in ("/lib64/x", "/usr/libexec", "/librispeech/a", "/library") if classify.is_system(path)
    ] == [
        "/lib64/x",
        "/usr/libexec",
    ]
