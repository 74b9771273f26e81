"""The same files give the same image, and only what changed is packed again."""

import pytest

from runpack.freeze.image.stat_cache import digest_of_tree


@pytest.mark.parametrize("link", ["outside/file", "outside"])
def test_the_digest_of_a_folder_sees_an_edit_behind_a_link(tmp_path, link):
    for folder in ("outside", "copied"):
        (tmp_path / folder).mkdir()
    (tmp_path / "outside/file").write_text("old")
    (tmp_path / "outside/circle").symlink_to(tmp_path / "copied")
    (tmp_path / "copied/link").symlink_to(tmp_path / link)
    before = [digest_of_tree(tmp_path / "copied", follow_links=follow) for follow in (True, False)]

    (tmp_path / "outside/file").write_text("newer")

    assert digest_of_tree(tmp_path / "copied") != before[0]
    assert digest_of_tree(tmp_path / "copied", follow_links=False) == before[1]
