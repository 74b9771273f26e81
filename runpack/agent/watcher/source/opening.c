/* The families of open and fopen. */
#include "watcher.h"

#include <stdio.h>

static uint32_t use_of(int flags) {
    int access = flags & O_ACCMODE;
    if (flags & (O_PATH | O_DIRECTORY))
        return SEEN;
    if (flags & O_CREAT && flags & O_EXCL)
        return CREATED;
    uint32_t use = flags & O_CREAT ? CREATED : 0;
    if (flags & O_TRUNC)
        return use | REPLACED;
    if (access != O_RDONLY)
        use |= flags & O_APPEND ? APPENDED : UPDATED;
    return access == O_WRONLY ? use : use | READ;
}

static bool may_open(struct place *place, int at, const char *name, int flags) {
    uint32_t use = use_of(flags);
    locate(place, at, name && *name ? name : NULL);
    return use & WRITES ? may_write(place, use, flags & O_TRUNC) : use == SEEN || may_read(place);
}

static bool is_worth_repeating(const struct place *place, int flags) {
    return ask_about_failure(IS_READ_ONLY, place, NULL, flags & O_TRUNC) == RETRY;
}

static void note_open(struct place *place, int flags, bool is_open) {
    uint32_t use = use_of(flags);
    if (is_open && use & WRITES)
        note_write(place, use);
    else if (!is_open && errno != ENOENT)
        note_obstacle(place);
    else
        note_look(place, is_open, use);
}

/* The body of a wrapper: `call` gives `failed` if it fails. */
#define OPEN(at, name, flags, failed, call) \
    struct place place; \
    int error = errno; \
    if (!may_open(&place, at, name, flags)) \
        return refuse(), failed; \
    __auto_type result = call; \
    if (result == failed && is_worth_repeating(&place, flags)) \
        errno = error, result = call; \
    note_open(&place, flags, result != failed); \
    if (use_of(flags) == CREATED && result != failed) \
        expect_rename(&place, _Generic(result, int: result, default: -1)); \
    return result

#define TAKE_MODE \
    va_list rest; \
    va_start(rest, flags); \
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0; \
    va_end(rest)

static int past_lent(int at, const char *name, int flags) {
    return flags & O_NOFOLLOW && is_lent(at, name) ? flags & ~O_NOFOLLOW : flags;
}

static int flags_for(const char *mode) {
    int flags = *mode == 'r' ? 0 : O_WRONLY | O_CREAT | (*mode == 'a' ? O_APPEND : O_TRUNC);
    for (; *mode && *mode != ','; mode++)
        flags = *mode == '+' ? (flags & ~O_ACCMODE) | O_RDWR : *mode == 'x' ? flags | O_EXCL : flags;
    return flags;
}

#define FAMILY(size) \
    WRAP(int, open##size, (const char *name, int flags, ...)) { \
        TAKE_MODE; \
        flags = past_lent(AT_FDCWD, name, flags); \
        OPEN(AT_FDCWD, name, flags, -1, NEXT(open##size)(name, flags, mode)); \
    } \
    WRAP(int, openat##size, (int at, const char *name, int flags, ...)) { \
        TAKE_MODE; \
        flags = past_lent(at, name, flags); \
        OPEN(at, name, flags, -1, NEXT(openat##size)(at, name, flags, mode)); \
    } \
    WRAP(int, __open##size##_2, (const char *name, int flags)) { \
        flags = past_lent(AT_FDCWD, name, flags); \
        OPEN(AT_FDCWD, name, flags, -1, NEXT(__open##size##_2)(name, flags)); \
    } \
    WRAP(int, __openat##size##_2, (int at, const char *name, int flags)) { \
        flags = past_lent(at, name, flags); \
        OPEN(at, name, flags, -1, NEXT(__openat##size##_2)(at, name, flags)); \
    } \
    WRAP(int, creat##size, (const char *name, mode_t mode)) { \
        OPEN(AT_FDCWD, name, O_WRONLY | O_CREAT | O_TRUNC, -1, NEXT(creat##size)(name, mode)); \
    } \
    WRAP(FILE *, fopen##size, (const char *name, const char *mode)) { \
        OPEN(AT_FDCWD, name, flags_for(mode), NULL, NEXT(fopen##size)(name, mode)); \
    } \
    WRAP(FILE *, freopen##size, (const char *name, const char *mode, FILE *stream)) { \
        struct place place; \
        if (!may_open(&place, AT_FDCWD, name, flags_for(mode))) \
            return refuse(), NULL; \
        if (use_of(flags_for(mode)) & WRITES) \
            clear_the_way(&place, flags_for(mode)); \
        FILE *result = NEXT(freopen##size)(name, mode, stream); \
        note_open(&place, flags_for(mode), result); \
        return result; \
    }

/* A failed freopen has closed its stream and cannot be repeated, so the question comes first. */
static void clear_the_way(const struct place *place, int flags) {
    KEEP_ERRNO;
    if (place->is_known && syscall(SYS_faccessat, (long)AT_FDCWD, place->name, (long)W_OK))
        is_worth_repeating(place, flags);
}

FAMILY()
FAMILY(64)
