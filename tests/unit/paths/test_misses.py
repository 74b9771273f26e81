import os
import shutil
import time

import pytest

from runpack.agent.watcher.notes import Note, Report, Use
from runpack.agent.watcher.spec import Area, Holder, WatchSpec
from runpack.bundle.image import Image
from runpack.paths.misses import Judge, lacking_programs
from tests.support.planning import BLOB

IMAGE = Image(
    source="host",
    architecture="x86_64",
    base=BLOB,
    python="/usr/bin/python3",
    python_version="3.11.2",
    env={"PATH": "/venv/bin:/usr/bin"},
    programs=("sh", "java"),
)


def missed(paths, *, areas=(), lacking="", end=None, failure=""):
    spec = WatchSpec(list(areas), "/home/me", True, True, 0, "a", [], lacking=lacking)
    report = Report([Note(str(path), os.path.realpath(path), Use.MISSED) for path in paths], [])
    found = Judge(spec, IMAGE, "/nowhere", end or time.time() + 1).misses([report], failure)
    return [(miss.kind, miss.path) for miss in found]


def test_the_host_lacks_no_program_of_the_machine_and_may_lack_one_that_lies_in_another_tree(tmp_path):
    for name in ("bin/scorer", "bin/nvidia-smi", "bin/sbatch", "jvm/java"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch(0o755)
    (tmp_path / "bin/notes").touch(0o644)
    (tmp_path / "bin/java").symlink_to("../jvm/java")
    (tmp_path / "bin/sh").symlink_to(shutil.which("sh"))
    assert lacking_programs(IMAGE, [f"{tmp_path}/bin", "/nowhere", "."]) == ["java", "scorer"]


def test_a_search_of_path_is_one_miss_wherever_the_host_has_the_program():
    searches = [f"{folder}/{name}" for name in ("scorer", "absent", "env") for folder in ("/venv/bin", "/usr/bin")]
    assert missed(searches, lacking="scorer") == [("program", "scorer")]


def test_a_program_that_libraries_try_in_passing_counts_only_in_a_failure():
    search = ["/venv/bin/file", "/usr/bin/file"]
    assert missed(search, lacking="file") == []
    assert missed(search, lacking="file", failure="No such file or directory: 'file'") == [("program", "file")]


def test_the_hosts_software_counts_only_where_it_is_the_yardstick():
    file = os.path.realpath("/etc/os-release")
    assert (missed([file]), missed([file], lacking=None)) == ([("software", file)], [])


@pytest.mark.parametrize("path", ["/etc/passwd", "/usr/share/doc", "/proc/version", "/usr/share/nowhere"])
def test_what_describes_the_machine_or_is_not_on_the_host_is_no_miss(path):
    assert missed([path]) == []


def test_hidden_data_counts_if_the_host_had_it_while_the_run_went_on(tmp_path):
    file = tmp_path / "data/pre.pt"
    file.parent.mkdir()
    file.touch()
    assert missed([file.parent, file]) == [("data", str(file))]
    assert missed([file], end=time.time() - 60) == []
    assert missed([file], areas=[Area(str(tmp_path), Holder.OWN, "/run/output")]) == []
