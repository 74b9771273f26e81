/* The calls that make, rename, remove or truncate a file without opening it by a name of the caller's. */
#include "watcher.h"

enum { NO_REPLACE = 1, EXCHANGE = 2 }; /* of renameat2 */

/* Sets `result` from `call`, and lets the agent put a failure right. */
#define ATTEMPT(topic, place, origin, truncates, call) \
    int error = errno, result = call; \
    enum stage answer = result ? ask_about_failure(topic, place, origin, truncates) : GO_ON; \
    if (answer == RETRY || answer == DONE) \
        errno = error, result = answer == DONE ? 0 : call

#define CHANGE(at, use, topic, truncates, call) \
    struct place place; \
    locate(&place, at, name); \
    if (!may_write(&place, use, truncates)) \
        return refuse(); \
    ATTEMPT(topic, &place, NULL, truncates, call); \
    if (!result) \
        note_write(&place, use); \
    else \
        note_obstacle(&place); \
    return result

#define MAKE_FOLDER(at, call) CHANGE(at, CREATED | AS_NAME | FOLDER, CANNOT_MAKE, false, call)
#define MAKE_LINK(at, call) CHANGE(at, CREATED | AS_NAME, IS_READ_ONLY, false, call)
#define REMOVE(at, call) CHANGE(at, REMOVED | AS_NAME, CANNOT_REMOVE, false, call)

WRAP(int, mkdir, (const char *name, mode_t mode)) { MAKE_FOLDER(AT_FDCWD, NEXT(mkdir)(name, mode)); }
WRAP(int, mkdirat, (int at, const char *name, mode_t mode)) { MAKE_FOLDER(at, NEXT(mkdirat)(at, name, mode)); }
WRAP(int, unlink, (const char *name)) { REMOVE(AT_FDCWD, NEXT(unlink)(name)); }
WRAP(int, unlinkat, (int at, const char *name, int flags)) { REMOVE(at, NEXT(unlinkat)(at, name, flags)); }
WRAP(int, rmdir, (const char *name)) { REMOVE(AT_FDCWD, NEXT(rmdir)(name)); }
WRAP(int, remove, (const char *name)) { REMOVE(AT_FDCWD, NEXT(remove)(name)); }
WRAP(int, symlink, (const char *target, const char *name)) { MAKE_LINK(AT_FDCWD, NEXT(symlink)(target, name)); }

WRAP(int, symlinkat, (const char *target, int at, const char *name)) {
    MAKE_LINK(at, NEXT(symlinkat)(target, at, name));
}

/* A hard link gives the content a new name, as a copy does. */
static int linked(int result, int at, const char *name) {
    struct place source;
    locate(&source, at, result ? NULL : name);
    note_look(&source, true, READ);
    return result;
}

WRAP(int, link, (const char *old, const char *name)) {
    MAKE_LINK(AT_FDCWD, linked(NEXT(link)(old, name), AT_FDCWD, old));
}

WRAP(int, linkat, (int old_at, const char *old, int at, const char *name, int flags)) {
    MAKE_LINK(at, linked(NEXT(linkat)(old_at, old, at, name, flags), old_at, old));
}

static bool is_folder(const struct place *place) {
    KEEP_ERRNO;
    struct stat status;
    return !raw_stat(place->at, place->name, &status, AT_SYMLINK_NOFOLLOW) && S_ISDIR(status.st_mode);
}

static void note_rename(struct place *from, uint32_t from_use, struct place *to, uint32_t to_use) {
    bool has_moved_folder = to->is_known && is_folder(to);
    note_write(from, from_use);
    note_write(to, has_moved_folder ? to_use | FOLDER : to_use);
    if (has_moved_folder)
        forget_working_folder();
    if (has_moved_folder && has_entry(from) && has_entry(to))
        to->nearest->origin = number_of(from->nearest);
}

/* The kernel finds the edge of a mount before it looks at the new name, and the agent would replace what has that. */
static int unless_taken(int result, const struct place *to, unsigned flags) {
    struct stat status;
    int error = errno;
    if (result && error == EXDEV && flags & NO_REPLACE)
        errno = raw_stat(to->at, to->name, &status, AT_SYMLINK_NOFOLLOW) ? error : EEXIST;
    return result;
}

#define RENAME(old_at, at, flags, call) \
    struct place from, to; \
    uint32_t from_use = AS_NAME | (flags & EXCHANGE ? REPLACED : REMOVED); \
    uint32_t to_use = AS_NAME | CREATED | (flags & NO_REPLACE ? 0 : REPLACED); \
    locate(&from, old_at, old); \
    locate(&to, at, name); \
    if (!may_rename(&from, from_use, &to, to_use)) \
        return refuse(); \
    ATTEMPT(flags & EXCHANGE ? IS_READ_ONLY : CANNOT_RENAME, &to, &from, true, unless_taken(call, &to, flags)); \
    if (!result) \
        note_rename(&from, from_use, &to, to_use); \
    else \
        note_obstacle(&to); \
    return result

WRAP(int, rename, (const char *old, const char *name)) { RENAME(AT_FDCWD, AT_FDCWD, 0, NEXT(rename)(old, name)); }

WRAP(int, renameat, (int old_at, const char *old, int at, const char *name)) {
    RENAME(old_at, at, 0, NEXT(renameat)(old_at, old, at, name));
}

WRAP(int, renameat2, (int old_at, const char *old, int at, const char *name, unsigned flags)) {
    RENAME(old_at, at, flags,
           (NEXT(renameat2) ? NEXT(renameat2)(old_at, old, at, name, flags)
                            : (int)syscall(SYS_renameat2, (long)old_at, old, (long)at, name, (long)flags)));
}

/* A script may begin with `chmod +x` on a tool that has that mode. The new ctime would pass for an edit. */
static bool has_mode(const struct place *place, mode_t mode) {
    KEEP_ERRNO;
    struct stat status;
    return place->nearest && place->nearest->zone == HOST && !raw_stat(place->at, place->name, &status, 0) &&
           status.st_mode == (S_IFREG | (mode & 07777)) && status.st_uid == (uid_t)syscall(SYS_geteuid);
}

#define SET_STATUS(at, call) \
    struct place place; \
    locate(&place, at, name); \
    ATTEMPT(IS_READ_ONLY, &place, NULL, false, call); \
    note_look(&place, !result, SEEN); \
    return result

WRAP(int, chmod, (const char *name, mode_t mode)) {
    SET_STATUS(AT_FDCWD, has_mode(&place, mode) ? 0 : NEXT(chmod)(name, mode));
}

WRAP(int, fchmodat, (int at, const char *name, mode_t mode, int flags)) {
    SET_STATUS(at, !flags && has_mode(&place, mode) ? 0 : NEXT(fchmodat)(at, name, mode, flags));
}

WRAP(int, utimensat, (int at, const char *name, const void *times, int flags)) {
    SET_STATUS(at, NEXT(utimensat)(at, name, times, flags));
}

/* The name is known only after the call, and is new, so there is nothing to ask. */
static void note_temporary(const char *name, bool is_made, uint32_t kind) {
    struct place place;
    locate(&place, AT_FDCWD, is_made ? name : NULL);
    note(&place, CREATED | kind);
}

WRAP(char *, mkdtemp, (char *name)) {
    char *result = NEXT(mkdtemp)(name);
    note_temporary(name, result, FOLDER);
    return result;
}

#define MAKE_TEMPORARY(call) \
    int result = call; \
    note_temporary(name, result >= 0, 0); \
    return result

#define FAMILY(size) \
    WRAP(int, mkstemp##size, (char *name)) { MAKE_TEMPORARY(NEXT(mkstemp##size)(name)); } \
    WRAP(int, mkostemp##size, (char *name, int flags)) { MAKE_TEMPORARY(NEXT(mkostemp##size)(name, flags)); } \
    WRAP(int, mkstemps##size, (char *name, int suffix)) { MAKE_TEMPORARY(NEXT(mkstemps##size)(name, suffix)); } \
    WRAP(int, mkostemps##size, (char *name, int suffix, int flags)) { \
        MAKE_TEMPORARY(NEXT(mkostemps##size)(name, suffix, flags)); \
    } \
    WRAP(int, truncate##size, (const char *name, off_t length)) { \
        CHANGE(AT_FDCWD, length ? UPDATED : REPLACED, IS_READ_ONLY, !length, NEXT(truncate##size)(name, length)); \
    }

FAMILY()
FAMILY(64)
