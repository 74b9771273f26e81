"""A report stays small however much a job reads, and still says where it read and wrote."""

import itertools
import json

import pytest

from runpack.agent.watcher.folding import fold
from runpack.agent.watcher.notes import Note, Topic, Use
from runpack.agent.watcher.watch import budget_for

# Stands in for the file system below the watcher, so that ten million different files exist and cost nothing.
ENDLESS = """
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
int open(const char *name, int flags, int mode) {
    return strncmp(name, "data/", 5) ? syscall(SYS_openat, -100, name, flags, mode) : 0;
}"""
LOADER = """
#include <fcntl.h>
#include <stdio.h>
int main(void) {
    char name[99];
    for (unsigned i = 0; i < %d; i++) {
        unsigned n = i * 2654435761u;
        sprintf(name, %s);
        open(name, O_RDONLY);
    }
    return open("late/config", O_RDONLY) < 0 || open("data/index", O_RDONLY) || creat("result", 0600) < 0;
}"""
SHAPES = {
    "flat": (10_000_000, '"data/%u", n'),
    "classes": (500_000, '"data/%u/%u", n % 1000, n'),
    "a folder for each": (500_000, '"data/%u/image", n'),
    "by hash": (500_000, '"data/%x/%x/%x/%x/%x/%u", n >> 28, n >> 24 & 15, n >> 20 & 15, n >> 16 & 15, n & 15, n'),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_millions_of_reads_are_one_note_and_leave_room_for_other_files(watched, compiled, shape):
    watched.nodes = 40
    watched.write("late/config")
    endless = compiled("endless.so", "-shared", "-fPIC", source=ENDLESS)
    watched.run(compiled("loader", endless, source=LOADER % SHAPES[shape]))

    assert watched.uses() == {"data": Use.READ, "late/config": Use.READ, "result": Use.CREATED}
    assert watched.note("data").files == pytest.approx(SHAPES[shape][0], rel=0.01)


def test_a_path_that_leaves_a_crowd_by_two_dots_is_noted_where_it_leads(watched, compiled):
    watched.nodes = 40
    watched.write("late/config")
    (watched.host / "data").mkdir()
    endless = compiled("endless.so", "-shared", "-fPIC", source=ENDLESS)
    source = (LOADER % (9000, '"data/%u", n')).replace("late/config", "./data/../late/config")
    watched.run(compiled("loader", endless, source=source))
    assert watched.note("late/config").path == f"{watched.host}/late/config"


def test_a_task_among_thousands_keeps_reads_and_writes_apart_and_asks_about_few(watched):
    watched.nodes = 8192
    for index in range(300):
        watched.write(f"mixed/in-{index}")
    watched.write("mixed/old")
    watched.write("config")
    watched.python(
        """
        for index in range(12_000):
            open(f"mixed/in-{index % 300}").close(), open(f"mixed/out-{index}", "w").close()
        open("config"), open("mixed/old", "w")
        """
    )
    crowds = {note.uses: note.files for note in watched.notes if note.real == f"{watched.host}/mixed"}
    assert crowds == {Use.READ: 300, Use.CREATED | Use.REPLACED: 12_001}
    assert not watched.note("config").files
    assert len(watched.asked(Topic.WRITES)) < 1100
    assert "mixed/old" in watched.asked(Topic.WRITES)


def test_a_crowd_of_links_in_the_work_copy_stands_for_the_folder_that_they_lead_to(watched):
    watched.nodes = 40
    watched.write("data/0")
    for index in range(6000):
        (watched.code / str(index)).symlink_to(watched.host / "data" / str(index))
        (watched.host / "data" / str(index)).touch()
    watched.python(f"for index in range(6000): open(f'{watched.code}/{{index}}')")
    assert watched.uses() == {"data": Use.READ}


def reads(paths):
    return [Note(path, path, Use.READ) for path in paths]


def test_the_reports_of_1024_nodes_are_small_together():
    tasks = 1024 * 8
    notes = reads(f"/scratch/me/set{a}/part{b}/{c}" for a, b, c in itertools.product(range(9), range(40), range(30)))
    folded = fold(notes, budget_for(tasks))

    assert tasks * len(json.dumps(folded)) < 50e6
    assert sum(note.files or 1 for note in folded) == len(notes)
    assert "/scratch/me" not in {note.real for note in folded}


def test_data_sets_are_folded_and_not_the_home_around_them():
    loose = [f"/home/me/{name}" for name in (".netrc", ".config/a", "project/b", *range(40))]
    sets = [f"/home/me/{name}/{index}/{part}" for name in ("one", "two") for index in range(2000) for part in "xy"]
    assert {note.real for note in fold(reads(loose + sets), 1000)} == {*loose, "/home/me/one", "/home/me/two"}


def test_files_within_the_budget_stay_single():
    notes = reads(f"/data/{index:05}" for index in range(15_000))
    assert fold(notes, budget_for(1)) == notes
