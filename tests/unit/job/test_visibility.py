from pathlib import Path

import pytest

from runpack.job.visibility import doubt
from runpack.recipe.site import Site

SITE = Site(nodes_see={"a": {"/var/tmp/runs": True, "/var/tmp/runs/local": False, "/data": False, "/dev": True}})


@pytest.mark.parametrize(
    ("path", "cluster", "words"),
    [
        ("/var/tmp/runs/1234", "a", None),
        ("/var/tmp/runs/1234", "b", "probably cannot"),
        ("/var/tmp/runs/1234", None, "probably cannot"),
        ("/var/tmp/runs-2", "a", "probably cannot"),
        ("/var/tmp/runs/local/1234", "a", "could not"),
        ("/data/store", "a", "could not"),
        ("/data/store", "b", None),
        ("/dev/shm/store", "a", "probably cannot"),  # another file system
    ],
)
def test_only_what_was_seen_on_this_cluster_is_trusted(path, cluster, words):
    said = doubt(Path(path), SITE, lambda: cluster)

    assert words in said if words else said is None


def test_a_link_that_has_been_pointed_elsewhere_is_not_trusted(tmp_path):
    (tmp_path / "store").symlink_to("/dev/shm")

    assert doubt(tmp_path / "store", Site(nodes_see={"a": {str(tmp_path): True}}), lambda: "a")
