"""An unpacked folder of the image is listed as SquashFS would list it."""

import os
import subprocess

import pytest

NAMES = sorted(f"{name}.py" for name in (*range(200), "Z", "a", "é", "x" * 250))
STREAM = r"""
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
int main(int count, char **words) {
    DIR *folder = opendir(words[1]);
    struct dirent entry, *result;
    readdir(folder), readdir(folder), readdir(folder);
    long fourth = telldir(folder);
    puts(readdir(folder)->d_name);
    errno = EDOM;
    while (readdir64(folder)) {}
    puts(errno == EDOM ? "errno is kept" : "errno has changed");
    seekdir(folder, fourth);
    readdir_r(folder, &entry, &result);
    puts(result->d_name);
    rewinddir(folder);
    readdir(folder), readdir(folder);
    puts(readdir(folder)->d_name);
    return closedir(folder);
}
"""


@pytest.fixture
def read_only(watched):
    """Fills a folder in each place, and gives the words that run a command for which those are read-only."""
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("needs user namespaces")
    folders = [watched.root / "image/pkg", watched.host / "data"]
    for folder in folders:
        folder.mkdir()
        for name in (*NAMES[::2], *NAMES[1::2]):
            (folder / name).touch()
    mounts = 'mount -o bind,ro "$1" "$1" && mount -o bind,ro "$2" "$2" && shift 2 && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", mounts, "sh", *folders]


def test_only_the_images_own_folders_are_sorted(watched, read_only):
    (watched.root / "image/link").symlink_to(watched.host / "data")
    program = """
import os
for folder in ("../image/pkg", os.open("../image/pkg", os.O_RDONLY), "data", "../image/link"):
    for again in range(2):
        print(*os.listdir(folder))
"""
    listings = [row.split() for row in watched.run(*read_only, "python3", "-X", "utf8", "-c", program).splitlines()]

    assert listings == [NAMES] * 4 + [os.listdir(watched.host / "data")] * 4
    assert os.listdir(watched.root / "image/pkg") != NAMES


def test_a_folder_that_can_change_is_read_as_it_lies(watched, read_only):
    folder = watched.root / "image/pkg"  # as the job's /tmp
    assert watched.run("ls", "-U", "--literal", folder).splitlines() == os.listdir(folder)


def test_a_sorted_stream_can_be_moved_in(watched, compiled, read_only):
    program = compiled("stream", "-fsanitize=address", source=STREAM)
    printed = watched.run(*read_only, program, "../image/pkg", env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert printed.splitlines() == [NAMES[1], "errno is kept", NAMES[1], NAMES[0]]
