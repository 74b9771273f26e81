/* The calls that only look: stat, access, chdir, and those that list a folder. */
#include "watcher.h"

static void looked(int at, const char *name, bool is_found, uint32_t use) {
    struct place place;
    if (!is_found && errno != ENOENT)
        return;
    if (!name || (!*name && use == SEEN)) /* a form of fstat */
        return;
    locate(&place, at, name);
    note_look(&place, is_found, use);
}

#define LOOK(at, use, call) \
    int result = call; \
    looked(at, name, result >= 0, use); \
    return result

/* glibc has only __xstat before 2.33, and hides it from dlsym since. Both take the kernel's struct stat. */
#define STAT(function, at, flags, ...) \
    LOOK(at, SEEN, past_lent(at, name, status, \
                             NEXT(function) ? NEXT(function)(__VA_ARGS__) : raw_stat(at, name, status, flags)))

static int past_lent(int at, const char *name, struct stat *status, int result) {
    return !result && S_ISLNK(status->st_mode) && is_lent(at, name) ? raw_stat(at, name, status, 0) : result;
}

#define FAMILY(size) \
    WRAP(int, stat##size, (const char *name, struct stat *status)) { \
        STAT(stat##size, AT_FDCWD, 0, name, status); \
    } \
    WRAP(int, lstat##size, (const char *name, struct stat *status)) { \
        STAT(lstat##size, AT_FDCWD, AT_SYMLINK_NOFOLLOW, name, status); \
    } \
    WRAP(int, fstatat##size, (int at, const char *name, struct stat *status, int flags)) { \
        STAT(fstatat##size, at, flags, at, name, status, flags); \
    } \
    WRAP(int, __xstat##size, (int version, const char *name, struct stat *status)) { \
        STAT(__xstat##size, AT_FDCWD, 0, version, name, status); \
    } \
    WRAP(int, __lxstat##size, (int version, const char *name, struct stat *status)) { \
        STAT(__lxstat##size, AT_FDCWD, AT_SYMLINK_NOFOLLOW, version, name, status); \
    } \
    WRAP(int, __fxstatat##size, (int version, int at, const char *name, struct stat *status, int flags)) { \
        STAT(__fxstatat##size, at, flags, version, at, name, status, flags); \
    } \
    WRAP(int, statvfs##size, (const char *name, void *status)) { \
        LOOK(AT_FDCWD, SEEN, NEXT(statvfs##size)(name, status)); \
    } \
    WRAP(int, scandir##size, (const char *name, void *list, void *filter, void *order)) { \
        LOOK(AT_FDCWD, LISTED, NEXT(scandir##size)(name, list, filter, order)); \
    } \
    WRAP(int, scandirat##size, (int at, const char *name, void *list, void *filter, void *order)) { \
        LOOK(at, LISTED, NEXT(scandirat##size)(at, name, list, filter, order)); \
    }

FAMILY()
FAMILY(64)

#define STATX(mask) \
    (NEXT(statx) ? NEXT(statx)(at, name, flags, mask, status) \
                 : (int)syscall(SYS_statx, (long)at, name, (long)flags, (long)(mask), status))

/* A squashfuse on conda-forge's libfuse 3.18 never answers a request for a file's birth time, and the caller hangs
 * beyond the reach of KILL. So that time, which any file system may withhold, is asked only of a real device. */
WRAP(int, statx, (int at, const char *name, int flags, unsigned mask, void *status)) {
    enum { BIRTH_TIME = 0x800, DEVICE_MAJOR = 34 }; /* a bit of the mask, and a word of struct statx */
    if (flags & AT_SYMLINK_NOFOLLOW && is_lent(at, name))
        flags &= ~AT_SYMLINK_NOFOLLOW;
    int first = STATX(mask & ~(unsigned)BIRTH_TIME);
    LOOK(at, SEEN, !first && (mask & BIRTH_TIME) && ((uint32_t *)status)[DEVICE_MAJOR] ? STATX(mask) : first);
}

WRAP(int, access, (const char *name, int mode)) { LOOK(AT_FDCWD, SEEN, NEXT(access)(name, mode)); }
WRAP(int, eaccess, (const char *name, int mode)) { LOOK(AT_FDCWD, SEEN, NEXT(eaccess)(name, mode)); }
WRAP(int, euidaccess, (const char *name, int mode)) { LOOK(AT_FDCWD, SEEN, NEXT(euidaccess)(name, mode)); }

WRAP(int, faccessat, (int at, const char *name, int mode, int flags)) {
    LOOK(at, SEEN, NEXT(faccessat)(at, name, mode, flags));
}

WRAP(DIR *, opendir, (const char *name)) {
    DIR *folder = NEXT(opendir)(name);
    looked(AT_FDCWD, name, folder, LISTED);
    return folder;
}

WRAP(DIR *, fdopendir, (int descriptor)) {
    DIR *folder = NEXT(fdopendir)(descriptor);
    looked(descriptor, "", folder, LISTED);
    return folder;
}

WRAP(int, chdir, (const char *name)) {
    struct place place;
    locate(&place, AT_FDCWD, name);
    int result = NEXT(chdir)(name);
    /* From inside the read-only mount there is no way back to the links that led there. */
    if (!result && is_in_lent_folder() && ask(IS_READ_ONLY, &place, NULL, false) == RETRY)
        result = NEXT(chdir)(place.path);
    forget_working_folder();
    place.name = result ? name : ".";
    note_look(&place, !result, SEEN);
    return result;
}

WRAP(int, fchdir, (int descriptor)) {
    int result = NEXT(fchdir)(descriptor);
    forget_working_folder();
    return result;
}
