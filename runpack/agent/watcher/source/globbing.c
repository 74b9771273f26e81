/* glob, which lists folders by calls that no wrapper sees. */
#include "watcher.h"

#include <dlfcn.h>
#include <glob.h>

#ifdef __aarch64__
#define FIRST_VERSION "GLIBC_2.17"
#else
#define FIRST_VERSION "GLIBC_2.2.5"
#endif

typedef int globber(const char *, int, int (*)(const char *, int), glob_t *);

#pragma weak dlvsym /* musl must still be able to load us */

static void note_folder_of(const char *name, size_t size) {
    char folder[PATH_SIZE] = ".";
    struct place place;
    struct stat status;
    const char *slash = memrchr(name, '/', size);
    if (slash && slash - name < PATH_SIZE - 1)
        *(char *)mempcpy(folder, name, (size_t)(slash - name) + 1) = 0;
    locate(&place, AT_FDCWD, folder);
    note_look(&place, !raw_stat(AT_FDCWD, folder, &status, 0), LISTED);
}

static int glob_as(const char *version, const char *pattern, int flags, int (*on_error)(const char *, int),
                   glob_t *found) {
    globber *real = dlvsym ? dlvsym(RTLD_NEXT, "glob", version) : NULL;
    if (!real) {
        dlerror();
        real = dlsym(RTLD_NEXT, "glob");
    }
    int result = real(pattern, flags, on_error, found);
    KEEP_ERRNO;
    size_t fixed = pattern ? strcspn(pattern, "*?[{") : 0;
    if (flags & GLOB_ALTDIRFUNC || !pattern || !pattern[fixed]) /* the caller's own functions are seen */
        return result;
    if (*pattern != '~')
        note_folder_of(pattern, fixed);
    for (size_t index = 0; !result && index < found->gl_pathc; index++) {
        const char *match = found->gl_pathv[index + (flags & GLOB_DOOFFS ? found->gl_offs : 0)];
        if (strchr(pattern + fixed, '/') || *pattern == '~')
            note_folder_of(match, strlen(match) - 1);
    }
    return result;
}

/* Since 2.27 glob calls a function of the caller's that older programs leave unset, so each keeps its own version. */
#define GLOB(function, symbol, version) \
    __asm__(".symver " #function ", " symbol version); \
    __attribute__((visibility("default"))) int function(const char *pattern, int flags, \
                                                        int (*on_error)(const char *, int), glob_t *found) { \
        return glob_as(version, pattern, flags, on_error, found); \
    }

GLOB(runpack_glob, "glob@@", "GLIBC_2.27")
GLOB(runpack_glob64, "glob64@@", "GLIBC_2.27")
GLOB(runpack_old_glob, "glob@", FIRST_VERSION)
GLOB(runpack_old_glob64, "glob64@", FIRST_VERSION)
