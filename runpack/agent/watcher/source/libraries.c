/* The shared libraries that a process loads. The dynamic linker opens them by calls that no wrapper sees. */
#include "watcher.h"

#include <link.h>

static atomic_bool has_new_libraries;

/* A library that is loaded already cannot be refused, but an answerer can still stop the job. */
static int note_library(struct dl_phdr_info *library, __attribute__((unused)) size_t size, void *nothing) {
    struct place place;
    if (library->dlpi_name && library->dlpi_name[0] == '/') {
        locate(&place, AT_FDCWD, library->dlpi_name);
        if (place.nearest && !(flags_of(&place) & READ)) {
            if (place.nearest->zone != IMAGE)
                may_load(&place);
            note_look(&place, true, READ);
        }
    }
    return nothing != NULL;
}

void note_libraries(void) { dl_iterate_phdr(note_library, NULL); }

/* In a child of fork, the lock of the linker's list may belong to a thread that is gone. */
void forget_new_libraries(void) { has_new_libraries = false; }

__attribute__((destructor)) static void note_new_libraries(void) {
    KEEP_ERRNO;
    if (has_new_libraries)
        note_libraries();
}

__attribute__((noinline)) static bool may_open_library(const char *name) {
    KEEP_ERRNO;
    struct place place;
    struct stat status;
    if (!name || !is_watching() || is_helper)
        return true;
    note_new_libraries();
    has_new_libraries = true;
    if (!strchr(name, '/') || strchr(name, '$'))
        return true;
    locate(&place, AT_FDCWD, name);
    if (place.nearest && place.nearest->zone != IMAGE && !may_load(&place))
        return false;
    note_look(&place, !raw_stat(AT_FDCWD, name, &status, 0), READ);
    return true;
}

#ifdef __clang__
#define TAIL_CALL __attribute__((musttail))
#else
#define TAIL_CALL /* gcc builds the library only for the sanitizers */
#endif

/* The linker takes the RPATH of whoever called it, by the return address. A tail call leaves that the program's. */
WRAP(void *, dlopen, (const char *name, int flags)) {
    if (!may_open_library(name))
        name = "/dev/null/refused by runpack"; /* so that dlerror has something to say */
    TAIL_CALL return NEXT(dlopen)(name, flags);
}

/* After a tail call only the message tells what was not found, which may be a library that another one needs. */
WRAP(char *, dlerror, (void)) {
    char *message = NEXT(dlerror)(), name[256] = "/";
    const char *end = message ? strstr(message, ": cannot open shared object file: No such file") : NULL;
    if (end && (size_t)(end - message) < sizeof name - 1 && !memchr(message, '/', (size_t)(end - message))) {
        struct place place;
        memcpy(name + 1, message, (size_t)(end - message));
        locate(&place, AT_FDCWD, name);
        note(&place, LIBRARY);
    }
    return message;
}
