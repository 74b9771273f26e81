/* Sets the library up in a new process. */
#include "watcher.h"

#include <dlfcn.h>
#include <pthread.h>

bool is_helper;
char library_file[PATH_SIZE];

static void *_Atomic functions[NEXT_COUNT];
static atomic_bool has_functions, has_begun;

/* All at once and early, since dlsym is not safe in a signal handler or after vfork. */
static void find_functions(void) {
    KEEP_ERRNO;
#define AS_TEXT(name) #name,
    static const char *const names[] = {WRAPPED(AS_TEXT)};
    for (int which = 0; which < NEXT_COUNT; which++)
        functions[which] = dlsym(RTLD_NEXT, names[which]);
    ((char *(*)(void))functions[NEXT_dlerror])(); /* a function that glibc lacks is not the program's error */
    has_functions = true;
}

void *next_function(enum next which) {
    if (!has_functions)
        find_functions();
    return functions[which];
}

/* LD_PRELOAD names a link that lies beside the table, so a child needs no other variable. */
static void begin(void) {
    KEEP_ERRNO;
    Dl_info library;
    char file[PATH_SIZE];
    if (!dladdr(library_file, &library) || strlen(library.dli_fname) + sizeof "table" > PATH_SIZE)
        return;
    strcpy(library_file, library.dli_fname);
    strcpy(file, library_file);
    strcpy(file + (base_name(file) - file), "table");
    for (char **variable = environ; variable && *variable; variable++)
        is_helper |= !strcmp(*variable, "RUNPACK_HELPER=1");
    own_working_folder();
    map_table(file);
}

/* The constructors of other libraries run before ours, and their calls count too. */
bool is_watching(void) {
    if (!table && !atomic_exchange(&has_begun, true))
        begin();
    return table;
}

static void after_fork(void) {
    own_working_folder();
    forget_new_libraries();
}

__attribute__((constructor)) static void start(int count, char **arguments) {
    KEEP_ERRNO;
    next_function(NEXT_open);
    if (!is_watching() || is_helper)
        return;
    pthread_atfork(NULL, NULL, after_fork);
    note_own_start(count, arguments);
    note_libraries();
}

/* A program built with AddressSanitizer would refuse to start behind a preloaded library. */
WRAP(const char *, __asan_default_options, (void)) { return "verify_asan_link_order=0"; }
