"""When the node's cache makes, renews and removes a copy. The layers are real, and there is no container."""

import fcntl
import hashlib
import os
import subprocess
import time
from pathlib import Path

import pytest

from runpack.base.shell import library
from runpack.runtimes import squashfs
from tests.stack import tools

SCRIPT = library("runpack.runtimes.singularity", "node_cache.sh") + (
    'command=("${@:7}"); use_node_cache "${@:1:6}"; printf "%s\\n" "${command[@]}" end; read -r || true'
)
DAY = 86400


class Node:
    def __init__(self, root):
        self.root, self.folder, self.most, self.jobs = root, root / "a disk", 10**6, 0
        self.choice, self.env = "named", {"PATH": os.environ["PATH"], "HOME": str(root)}
        self.mksquashfs, self.unsquashfs = (
            squashfs.find_tool(name, tools.apptainer()) for name in ("mksquashfs", "unsquashfs")
        )

    @property
    def cache(self):
        return self.folder / f"runpack-unpacked-{os.getuid()}"

    def layer(self, name, size=10):
        (tree := self.root / name / "pkg").mkdir(parents=True)
        (tree / "module.py").write_text(name * size)
        (tree / "module.py").chmod(0o466)
        os.utime(tree / "module.py", (1000, 1000))
        squashfs.pack_folder(self.mksquashfs, tree.parent, packed := self.root / "packed", "zstd")
        return packed.rename(self.root / hashlib.sha256(packed.read_bytes()).hexdigest())

    def start(self, *words, job=None):
        """A task, which lives until its input is closed. `words` become its `command`."""
        self.jobs += job is None
        (tmp := self.root / f"tmp-{job or self.jobs}").mkdir(exist_ok=True)
        arguments = map(str, (tmp, tmp / "stop", self.folder, self.choice, self.most, self.unsquashfs, *words))
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = self.env | {"RUNPACK_JOB_ID": str(job or self.jobs)}
        return subprocess.Popen(["bash", "-c", SCRIPT, "task", *arguments], env=env, text=True, **pipes)

    def mounted(self, layer, said="", **options):
        """What a task mounts for the layer."""
        output, errors = self.start(f"{layer}:/env:image-src=/,ro", **options).communicate()
        assert said in errors if said else not errors
        return self.root / output.partition(":")[0]

    def cached(self, layer):
        self.mounted(layer)
        copy = self.mounted(layer)
        assert copy.is_dir()
        return copy

    def running(self, layer):
        task = self.start(f"{layer}:/env:image-src=/,ro")
        assert ".copy/files:" in task.stdout.readline()
        return task

    def age(self, layer, days):
        os.utime(self.cache / f"{layer.name}.used", (time.time() - days * DAY,) * 2)

    def next_day(self):
        for file in self.cache.rglob("*-on"):
            file.write_text("1\n")


@pytest.fixture
def node(tmp_path):
    kind = subprocess.check_output(["findmnt", "-no", "FSTYPE", "-T", tmp_path], text=True).split()[-1]
    if kind not in ("ext4", "xfs", "btrfs", "zfs"):
        pytest.skip("needs a temporary folder on a local disk")
    return Node(tmp_path)


def test_a_layer_is_unpacked_by_its_second_job_and_no_sooner(node):
    layer = node.layer("a")
    assert node.mounted(layer) == node.mounted(layer, job=1) == layer

    file = node.mounted(layer) / "pkg/module.py"
    status = file.stat()
    assert (status.st_mtime, status.st_mode & 0o777) == (1000, 0o466) and status.st_atime > time.time() - DAY
    assert file.read_text() == "a" * 10 and node.cache.stat().st_mode & 0o777 == 0o700
    assert (node.mounted(layer) / "pkg/module.py").stat().st_ctime_ns == status.st_ctime_ns


def test_only_the_mounts_of_whole_layers_change(node):
    copy = node.cached(layer := node.layer("a"))
    others = [layer, f"{layer}:/file:ro", f"{layer}:/part:image-src=/pkg,ro", f"{layer}.gzip:/env:image-src=/,ro"]

    output, _ = node.start(f"type=bind,src={layer},dst=/a b,image-src=/,ro", *others).communicate()

    assert output.splitlines() == [f"type=bind,src={copy},dst=/a b,ro", *map(str, others), "end"]


def test_tasks_that_start_together_share_one_copy(node):
    node.mounted(layer := node.layer("a"))
    tasks = [node.start(f"{layer}:/env:image-src=/,ro", job=7) for _ in range(4)]
    assert {task.communicate() for task in tasks} == {(f"{node.cache}/{layer.name}.copy/files:/env:ro\nend\n", "")}


@pytest.mark.parametrize(
    "damage",
    [
        "rm pkg/module.py",
        "touch pkg/new.py",
        "chmod u+w pkg/module.py && echo bbbbbbbbb >pkg/module.py && touch -d @1000 pkg/module.py",
        "find .. -exec touch {} +",
        "rm ../folders",
        "sed -i '1s/.*/another boot/' ../seal",
        "chmod 777 ../..",
    ],
)
@pytest.mark.parametrize("is_next_day", [False, True])
def test_a_copy_that_may_have_changed_is_made_again(node, damage, is_next_day):
    copy = node.cached(layer := node.layer("a"))
    (copy.parent / "of-the-first").touch()
    subprocess.run(damage, shell=True, cwd=copy, check=True)
    if is_next_day:
        node.next_day()

    assert node.mounted(layer) == copy and not (copy.parent / "of-the-first").exists()
    assert {file.name: file.read_text() for file in (copy / "pkg").iterdir()} == {"module.py": "a" * 10}


def test_a_damaged_copy_that_a_task_still_has_is_neither_used_nor_removed(node):
    copy = node.cached(layer := node.layer("a"))
    task = node.running(layer)
    (copy / "stray").touch()

    assert node.mounted(layer) == layer and (copy / "pkg/module.py").exists()
    task.communicate()
    assert node.mounted(layer) == copy and not (copy / "stray").exists()


def test_a_copy_in_use_is_renewed_each_day(node):
    file = node.cached(layer := node.layer("a")) / "pkg/module.py"
    before, folder, task = file.stat(), file.parent.stat(), node.running(layer)
    node.next_day()

    assert node.mounted(layer).is_dir() and node.mounted(layer).is_dir()
    assert file.stat().st_atime_ns > before.st_atime_ns and file.stat().st_mtime == 1000
    assert file.parent.stat().st_ctime_ns == folder.st_ctime_ns, "a renewal that is killed would stop the running job"
    task.communicate()


def test_a_damaged_layer_fails_each_task_and_leaves_no_copy(node):
    node.mounted(layer := node.layer("a"))
    layer.write_bytes(layer.read_bytes()[:-1] + b"x")  # in its padding, where unsquashfs would not notice
    for _ in range(2):
        task = node.start(f"{layer}:/env:image-src=/,ro")
        assert "is damaged" in task.communicate()[1] and task.returncode == 1
    assert not list(node.cache.glob("*.copy"))


def test_room_is_made_from_what_lay_unused_longest_and_is_not_in_use(node):
    node.most = 350
    oldest, older, newer, new, large = *(node.layer(name, 100_000) for name in "abcd"), node.layer("e", 400_000)
    copies = [node.cached(layer) for layer in (oldest, older, newer)]
    task = node.running(oldest)
    for days, layer in enumerate((newer, older, oldest)):
        node.age(layer, days)

    assert node.mounted(large) == node.mounted(large) == large and all(copy.exists() for copy in copies)
    node.cached(new)
    assert [copy.exists() for copy in copies] == [True, False, True]
    task.communicate()


def test_what_was_not_used_for_two_weeks_and_what_a_killed_task_left_are_removed(node):
    old, kept, half = map(node.layer, "abc")
    copies = [node.cached(layer) for layer in (old, kept, half)]
    node.age(old, 15), node.age(kept, 13), (copies[2].parent / "seal").unlink(), node.next_day()

    node.mounted(node.layer("d"))

    assert [copy.exists() for copy in copies] == [False, True, False] and not list(node.cache.glob(f"{old.name}*"))


def test_where_unpacking_fails_it_is_not_tried_again_that_day(node):
    layer, real = node.layer("a"), node.unsquashfs
    node.unsquashfs = node.root / "full-disk"
    node.unsquashfs.write_text(f'#!/bin/sh\n"{real}" "$@"; echo No space left >&2; exit 1')
    node.unsquashfs.chmod(0o755)
    assert node.mounted(layer) == node.mounted(layer) == layer and not list(node.cache.glob("*.copy"))

    node.unsquashfs = real
    assert node.mounted(layer) == layer
    node.next_day()
    assert node.mounted(layer).is_dir()


def test_a_folder_in_memory_or_behind_a_link_is_not_used(node):
    layer = node.layer("a")
    node.folder.mkdir(), (node.root / "theirs").mkdir(), node.cache.symlink_to(node.root / "theirs")
    for folder in (node.folder, Path("/dev/shm")):
        node.folder = folder
        assert [node.mounted(layer, said="goes without node_cache") for _ in range(2)] == [layer] * 2
        assert not list(node.cache.glob("*"))


def test_a_layer_that_lacks_a_mount_point_stays_mounted(node):
    copy = node.cached(layer := node.layer("a"))

    def source(*words):
        return node.start(f"{layer}:/env:image-src=/,ro", *words).communicate()[0].partition(":")[0]

    assert source("/data:/env/pkg:ro", "type=bind,src=/env/new,dst=/environment/new") == str(copy)
    assert source("/data:/env/new") == source("type=bind,src=/data,dst=/env/pkg/new,ro") == str(layer)
    node.env["SINGULARITY_BIND"] = "/data,/env/new"
    assert source() == str(layer)


def test_a_job_that_is_stopped_does_not_wait_for_its_turn(node):
    node.cached(layer := node.layer("a"))
    (node.root / "tmp-9").mkdir(), (node.root / "tmp-9/stop").touch()
    fcntl.flock(turn := os.open(node.cache, os.O_RDONLY), fcntl.LOCK_EX)
    output, _ = node.start(f"{layer}:/env:image-src=/,ro", job=9).communicate(timeout=100)
    os.close(turn)
    assert output.startswith(f"{layer}:")


@pytest.mark.parametrize(
    ("mount", "by_default", "if_named"),
    [
        ("xfs rw,noquota", True, True),
        ("ext4 rw,usrquota", False, True),
        ("ext4 noexec", False, False),
        ("nfs4 rw", False, False),
    ],
)
def test_the_kind_of_disk_decides(node, mount, by_default, if_named):
    (node.root / "findmnt").write_text(f"#!/bin/sh\necho {mount}")
    (node.root / "findmnt").chmod(0o755)
    node.env["PATH"] = f"{node.root}:{node.env['PATH']}"
    layer, node.choice = node.layer("a"), "default"
    assert [node.mounted(layer).is_dir() for _ in range(2)] == [False, by_default]
    node.choice, said = "named", "" if if_named else "goes without"
    assert [node.mounted(layer, said).is_dir() for _ in range(2)][1] == if_named


def test_by_default_nothing_is_unpacked_off_the_homes_disk(node):
    layer, node.choice, node.env["HOME"] = node.layer("a"), "default", "/dev/shm"
    assert node.mounted(layer) == node.mounted(layer) == layer and not node.cache.exists()
