/* A link that lends a run a file or folder of the host's passes for that, or find, tar and os.walk would skip it. */
#include "watcher.h"

static const char borrowed[] = "/runpack/borrowed/"; /* layout.BORROWED */

/* The kind of file that a link lends, or zero if it is no such link. */
static mode_t lent_kind(int at, const char *name) {
    KEEP_ERRNO;
    char text[sizeof borrowed - 1];
    struct stat status;
    bool is_lending = !is_helper && syscall(SYS_readlinkat, (long)at, name, text, sizeof text) == sizeof text &&
                      !memcmp(text, borrowed, sizeof text) && !raw_stat(at, name, &status, 0);
    return is_lending && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) ? status.st_mode & S_IFMT : 0;
}

/* The agent lists the folder, and makes one of links in its place. */
static __attribute__((noinline)) void take_over_folder(int at, const char *name) {
    KEEP_ERRNO;
    struct place place;
    char text[PATH_SIZE] = {0};
    syscall(SYS_readlinkat, (long)at, name, text, sizeof text - 1);
    locate(&place, AT_FDCWD, text);
    note_look(&place, true, LISTED);
    locate(&place, at, name);
    ask(IS_READ_ONLY, &place, NULL, false);
}

/* For a call that would show the link. A folder cannot only pass for one, as `rm -r` goes on to write in it. */
bool is_lent(int at, const char *name) {
    mode_t kind = lent_kind(at, name);
    if (S_ISDIR(kind))
        take_over_folder(at, name);
    return kind;
}

bool is_borrowed(const struct place *place) { return !strncmp(place->path, borrowed, sizeof borrowed - 1); }

bool is_in_lent_folder(void) {
    KEEP_ERRNO;
    char text[sizeof borrowed - 1];
    return syscall(SYS_readlinkat, (long)AT_FDCWD, "/proc/self/cwd", text, sizeof text) == sizeof text &&
           !memcmp(text, borrowed, sizeof text);
}

/* The host's folders hold none, and may hold millions of other links. */
struct dirent *with_true_type(DIR *folder, struct dirent *entry) {
    struct place place;
    if (entry && entry->d_type == DT_LNK) {
        locate(&place, dirfd(folder), entry->d_name);
        mode_t kind = place.nearest && place.nearest->zone == HOST ? 0 : lent_kind(dirfd(folder), entry->d_name);
        entry->d_type = kind ? IFTODT(kind) : DT_LNK;
    }
    return entry;
}

/* The folder in which the agent is making a copy for another process. */
bool is_agents(const struct dirent *entry) {
    return entry->d_name[0] == '.' && !is_helper && !strcmp(strrchr(entry->d_name, '.'), ".runpack-copy");
}

static ssize_t unless_lent(int at, const char *name, ssize_t length) {
    struct place place;
    locate(&place, at, (length >= 0 || errno == EINVAL) && *name ? name : NULL);
    note_look(&place, true, SEEN);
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
