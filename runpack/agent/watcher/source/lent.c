/* A link that lends a run a file of the host's passes for that file, or `find -type f` and tar would skip it. */
#include "watcher.h"

#include <dirent.h>

bool is_lent(int at, const char *name) {
    static const char folder[] = "/runpack/borrowed/"; /* layout.BORROWED */
    KEEP_ERRNO;
    char text[sizeof folder - 1];
    struct stat status;
    return !is_helper && syscall(SYS_readlinkat, (long)at, name, text, sizeof text) == sizeof text &&
           !memcmp(text, folder, sizeof text) && !raw_stat(at, name, &status, 0) && S_ISREG(status.st_mode);
}

/* The host's folders hold none, and may hold millions of other links. */
static struct dirent *with_true_type(DIR *folder, struct dirent *entry) {
    struct place place;
    if (entry && entry->d_type == DT_LNK) {
        locate(&place, dirfd(folder), entry->d_name);
        if (!(place.nearest && place.nearest->zone == HOST) && is_lent(dirfd(folder), entry->d_name))
            entry->d_type = DT_REG;
    }
    return entry;
}

WRAP(struct dirent *, readdir, (DIR *folder)) { return with_true_type(folder, NEXT(readdir)(folder)); }
WRAP(struct dirent *, readdir64, (DIR *folder)) { return with_true_type(folder, NEXT(readdir64)(folder)); }

static ssize_t unless_lent(int at, const char *name, ssize_t length) {
    if (length < 0 || !is_lent(at, name))
        return length;
    errno = EINVAL;
    return -1;
}

WRAP(ssize_t, readlink, (const char *name, char *text, size_t size)) {
    return unless_lent(AT_FDCWD, name, NEXT(readlink)(name, text, size));
}

WRAP(ssize_t, readlinkat, (int at, const char *name, char *text, size_t size)) {
    return unless_lent(at, name, NEXT(readlinkat)(at, name, text, size));
}
