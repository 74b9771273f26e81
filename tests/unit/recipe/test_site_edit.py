import pytest

from runpack.base.errors import RunpackError
from runpack.recipe import site
from runpack.recipe.site_edit import Addition

NEW = {"store": "/scratch/store", "resources": {"account": "abc"}, "nodes_see": {"here": {"/scratch/store": True}}}


@pytest.mark.parametrize(
    "name", ["no", "0755", "1e3", "null", "~", "a: b #c", "*x", "${{ y }}", "'\"\\", "größe🚀", "<<", "- [", "12"]
)
def test_any_name_is_read_back_as_it_was(tmp_path, name):
    keys = {"resources": {"account": name, "partition": name}, "nodes_see": {name: {f"/{name}": False}}}
    Addition(tmp_path / "new/site.yaml", keys).write()

    read = site.read(tmp_path / "new/site.yaml")
    assert (read.resources.account, read.resources.partition, read.nodes_see) == (name, name, keys["nodes_see"])


@pytest.mark.parametrize(
    "old",
    [
        "tmp: /local # mine",
        "tmp: /local # mine\nresources:\n    # why\n    qos: low\n",
        "resources: {qos: low} # mine\ntmp: /local\n",
        "resources: {}\ntmp: /local # mine\n",
        "resources:\nstore: # mine\ntmp: /local\n",
        "{tmp: /local, resources: {qos: low}} # mine\n",
        "---\n  tmp: /local # mine\n...\n",
        "nodes_see:\n  here:\n    /old: true\n# mine\ntmp: /local\n",
        "tmp: /local # mine\r\nsetup: |\r\n  module load x\r\n",
    ],
)
def test_a_file_keeps_its_values_and_comments(tmp_path, old):
    (target := tmp_path / "real.yaml").write_text(old)
    target.chmod(0o600)
    (file := tmp_path / "site.yaml").symlink_to(target)
    before = site.read(file)

    Addition(file, NEW).write()

    after = site.read(file)
    assert (after.tmp, after.setup, after.resources.qos) == ("/local", before.setup, before.resources.qos)
    assert (after.store, after.resources.account, after.nodes_see) == ("/scratch/store", "abc", NEW["nodes_see"])
    assert "# mine" in target.read_text() and file.is_symlink() and target.stat().st_mode & 0o777 == 0o600


def test_a_file_that_would_say_something_else_is_left_alone(tmp_path):
    (file := tmp_path / "site.yaml").write_text(old := "env: &both {qos: low}\nresources: *both\n")

    with pytest.raises(RunpackError, match="by hand"):
        Addition(file, NEW).write()
    assert file.read_text() == old
