/* Makes each call that the watcher stands in for. A file's name starts with what should be noted of it. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

volatile int reading = O_RDONLY; /* unknown to the compiler, which makes _FORTIFY_SOURCE call __open_2 */

int main(void) {
    struct stat status;
    struct dirent **names;
    glob_t matches;
    int at = open("sub", O_RDONLY | O_DIRECTORY);

    assert(open("read-open", O_RDONLY) >= 0 && openat(at, "read-openat", O_RDONLY) >= 0);
    assert(open("./sub//../read-fortified", reading) >= 0 && openat(at, "read-fortified-at", reading) >= 0);
    assert(freopen("read-freopen", "r", fopen("read-fopen", "rb")));
    assert(!stat("seen-stat", &status) && !lstat("seen-lstat", &status) && !fstatat(at, "seen-fstatat", &status, 0));
    assert(!access("seen-access", R_OK) && !faccessat(at, "seen-faccessat", R_OK, 0));
    assert(!euidaccess("seen-euidaccess", R_OK));
    assert(opendir("listed-opendir") && fdopendir(open("listed-fdopendir", O_RDONLY | O_DIRECTORY)));
    assert(scandir("listed-scandir", &names, NULL, NULL) >= 0);
    assert(scandirat(at, "listed-scandirat", &names, NULL, NULL) >= 0);
    assert(glob("listed-glob/*.txt", 0, NULL, &matches) == GLOB_NOMATCH);

    assert(open("missed-open", O_RDONLY) < 0 && !fopen("missed-fopen", "r") && stat("missed-stat", &status));
    assert(!opendir("missed-opendir") && access("missed-access", F_OK) && chdir("missed-chdir"));

    assert(creat("created-creat", 0640) >= 0 && !stat("created-creat", &status) && (status.st_mode & 0777) == 0640);
    assert(openat(at, "created-openat", O_WRONLY | O_CREAT | O_EXCL, 0600) >= 0 && fopen("created-fopen", "w"));
    assert(!mkdir("created-mkdir", 0700) && !mkdirat(at, "created-mkdirat", 0700));
    assert(!symlink("nowhere", "created-symlink") && !symlinkat("nowhere", at, "created-symlinkat"));
    assert(!link("read-link", "created-link") && !linkat(at, "read-linkat", at, "created-linkat", 0));
    assert(!rename("removed-rename", "created-rename") && !renameat(at, "removed-renameat", at, "replaced-renameat"));
    assert(mkstemp((char[]){"created-mkstemp.XXXXXX"}) >= 0 && mkdtemp((char[]){"created-mkdtemp.XXXXXX"}));
    assert(mkostemps((char[]){"created-mkostemps.XXXXXX.txt"}, 4, O_CLOEXEC) >= 0);

    assert(open("replaced-open", O_WRONLY | O_TRUNC) >= 0 && fopen("replaced-fopen", "w+"));
    assert(!truncate("replaced-truncate", 0) && fopen("appended-fopen", "a") && open("updated-open", O_WRONLY) >= 0);
    assert(!unlink("removed-unlink") && !unlinkat(at, "removed-unlinkat", 0) && !remove("removed-remove"));
    assert(!rmdir("removed-rmdir"));

    assert(!chdir("sub") && open("read-after-chdir", O_RDONLY) >= 0 && open("../read-above", O_RDONLY) >= 0);
    assert(!fchdir(open("..", O_PATH)) && open("read-after-fchdir", O_RDONLY) >= 0);
    return 0;
}
