/* The calls that start a program. They see to it that the library goes along, unless the program cannot load it. */
#include "watcher.h"

#include <stdio.h>
#include <sys/auxv.h>

#define PRELOAD "LD_PRELOAD="

enum verdict { PASS, WITH_LIBRARY, WITHOUT_LIBRARY, REFUSED };

/* The value that the dynamic linker would use, which is the last. */
static const char *value_in(char *const *variables, const char *prefix) {
    const char *value = NULL;
    for (size_t size = strlen(prefix); variables && *variables; variables++)
        if (!strncmp(*variables, prefix, size))
            value = *variables + size;
    return value;
}

static bool has_library(char *const *variables) {
    const char *list = value_in(variables, PRELOAD);
    return list && strstr(list, library_file);
}

static enum verdict judge(int at, const char *name) {
    KEEP_ERRNO;
    struct place place;
    struct stat status;
    locate_program(&place, at, name);
    if (!place.is_known)
        return table ? WITH_LIBRARY : PASS;
    if (raw_stat(at, name, &status, AT_EMPTY_PATH)) {
        note_look(&place, false, STARTED);
        return WITH_LIBRARY; /* posix_spawn may yet enter the folder that holds it */
    }
    if (!S_ISREG(status.st_mode) || !(status.st_mode & 0111))
        return PASS;
    if (place.nearest && place.nearest->zone != IMAGE && !may_load(&place))
        return REFUSED;
    note_look(&place, true, STARTED);
    uint32_t known = flags_of(&place) & (TAKES_LIBRARY | REJECTS_LIBRARY);
    if (!known) {
        enum stage answer = ask(WILL_START, &place, NULL, false);
        if (answer == REFUSE)
            return REFUSED;
        known = answer == GO_ON_ALONE ? REJECTS_LIBRARY : TAKES_LIBRARY;
        if (has_entry(&place) && answer != GO_ON_ONCE)
            set_flags(&place.nearest->flags, known);
    }
    return known & REJECTS_LIBRARY ? WITHOUT_LIBRARY : WITH_LIBRARY;
}

/* Looks through PATH as glibc is about to. */
static enum verdict search(const char *name) {
    if (!is_watching() || !name || strchr(name, '/') || !*name)
        return judge(AT_FDCWD, name);
    const char *folder = value_in(environ, "PATH=") ?: "/bin:/usr/bin";
    char file[PATH_SIZE];
    for (const char *end = folder; *end || end == folder; folder = end + 1) {
        end = strchrnul(folder, ':');
        size_t size = (size_t)(end - folder);
        if (size + strlen(name) + 2 > sizeof file)
            continue;
        memcpy(file, folder, size);
        file[size] = '/';
        strcpy(file + size + (size > 0), name);
        KEEP_ERRNO;
        enum verdict verdict = judge(AT_FDCWD, file);
        if (verdict != PASS && !syscall(SYS_faccessat, (long)AT_FDCWD, file, (long)X_OK))
            return verdict;
    }
    return WITH_LIBRARY;
}

static size_t count_of(char *const *words) {
    size_t count = 0;
    while (words && words[count])
        count++;
    return count;
}

/* This task's library or another's, which mpirun hands on with the rest of its variables. */
static bool is_a_watcher(const char *path, size_t size) {
    const char *name = base_name(library_file) - 1, *folder = memrchr(library_file, '/', (size_t)(name - library_file));
    size_t start = folder ? (size_t)(folder - library_file) : 0, end = strlen(name);
    return size > start + end && !memcmp(path, library_file, start) && !memcmp(path + size - end, name, end);
}

/* Copies the variables into `copy`, with a new LD_PRELOAD in `text`. The user's own libraries stay first. */
static char *const *rewrite(char *const *variables, bool with_library, char **copy, char *text) {
    char *list = stpcpy(text, PRELOAD), *end = list, **next = copy;
    for (const char *path = value_in(variables, PRELOAD) ?: ""; *path; path += *path != 0) {
        size_t size = strcspn(path, ": ");
        if (size && !is_a_watcher(path, size))
            end = mempcpy(stpcpy(end, end > list ? ":" : ""), path, size);
        path += size;
    }
    *end = 0;
    if (with_library)
        strcpy(stpcpy(end, end > list ? ":" : ""), library_file);
    for (; variables && *variables; variables++)
        if (strncmp(*variables, PRELOAD, strlen(PRELOAD)))
            *next++ = *variables;
    if (*list)
        *next++ = text;
    *next = NULL;
    return copy;
}

/* The body of a wrapper, in whose `call` the name `variables` stands for the right ones. */
#define START(judgement, refusal, call) \
    enum verdict verdict = judgement; \
    if (verdict == REFUSED) \
        return refusal; \
    if (verdict == PASS || has_library(variables) == (verdict == WITH_LIBRARY)) \
        return call; \
    char *copy[count_of(variables) + 2]; \
    char text[sizeof PRELOAD + strlen(value_in(variables, PRELOAD) ?: "") + 1 + strlen(library_file)]; \
    variables = rewrite(variables, verdict == WITH_LIBRARY, copy, text); \
    return call

typedef char *const *words;

WRAP(int, execve, (const char *name, words arguments, words variables)) {
    START(judge(AT_FDCWD, name), refuse(), NEXT(execve)(name, arguments, variables));
}

WRAP(int, execvpe, (const char *name, words arguments, words variables)) {
    START(search(name), refuse(), NEXT(execvpe)(name, arguments, variables));
}

WRAP(int, fexecve, (int descriptor, words arguments, words variables)) {
    START(judge(descriptor, ""), refuse(), NEXT(fexecve)(descriptor, arguments, variables));
}

WRAP(int, execveat, (int at, const char *name, words arguments, words variables, int flags)) {
    START(judge(at, name), refuse(),
          NEXT(execveat) ? NEXT(execveat)(at, name, arguments, variables, flags)
                         : (int)syscall(SYS_execveat, (long)at, name, arguments, variables, (long)flags));
}

WRAP(int, posix_spawn, (pid_t *child, const char *name, void *actions, void *how, words arguments, words variables)) {
    START(judge(AT_FDCWD, name), EACCES, NEXT(posix_spawn)(child, name, actions, how, arguments, variables));
}

WRAP(int, posix_spawnp, (pid_t *child, const char *name, void *actions, void *how, words arguments, words variables)) {
    START(search(name), EACCES, NEXT(posix_spawnp)(child, name, actions, how, arguments, variables));
}

WRAP(int, execv, (const char *name, words arguments)) { return wrap_execve(name, arguments, environ); }
WRAP(int, execvp, (const char *name, words arguments)) { return wrap_execvpe(name, arguments, environ); }

/* Gathers the arguments of an execl, and leaves `rest` after their final null. */
#define GATHER \
    va_list rest; \
    size_t count = 0; \
    va_start(rest, first); \
    for (const char *word = first; word; word = va_arg(rest, const char *)) \
        count++; \
    va_end(rest); \
    char *arguments[count + 1]; \
    arguments[0] = first; \
    va_start(rest, first); \
    for (size_t index = 1; index <= count; index++) \
        arguments[index] = va_arg(rest, char *)

WRAP(int, execl, (const char *name, char *first, ...)) {
    GATHER;
    va_end(rest);
    return wrap_execve(name, arguments, environ);
}

WRAP(int, execlp, (const char *name, char *first, ...)) {
    GATHER;
    va_end(rest);
    return wrap_execvpe(name, arguments, environ);
}

WRAP(int, execle, (const char *name, char *first, ...)) {
    GATHER;
    words variables = va_arg(rest, words);
    va_end(rest);
    return wrap_execve(name, arguments, variables);
}

/* These two take the process's own variables, which are not ours to change. */
static void check_shell(void) {
    struct place place;
    if (is_watching() && !has_library(environ)) {
        locate(&place, AT_FDCWD, "/bin/sh");
        note(&place, UNWATCHED);
    }
}

WRAP(int, system, (const char *command)) {
    check_shell();
    return NEXT(system)(command);
}

WRAP(FILE *, popen, (const char *command, const char *mode)) {
    check_shell();
    return NEXT(popen)(command, mode);
}

/* A shell looks for a command with stat, just as `command -v` does. What tells them apart comes next: dash writes
 * a complaint, and bash, whose own writes cannot be seen, exits with 127 from the child that it has forked. */
WRAP(ssize_t, write, (int descriptor, const char *data, size_t size)) {
    static const char complaint[] = ": not found", probe[] = ": hash: "; /* which dash writes just before it */
    ssize_t written = NEXT(write)(descriptor, data, size);
    if (descriptor != STDERR_FILENO || written <= 0 || written >= 512)
        return written;
    if (memmem(data, (size_t)written, probe, strlen(probe)))
        forget_search();
    else if (memmem(data, (size_t)written, complaint, strlen(complaint)))
        note_failed_search();
    return written;
}

static void at_exit(int status, __attribute__((unused)) void *nothing) {
    if (status == 127)
        note_failed_search();
}

extern int on_exit(void (*)(int, void *), void *) __attribute__((weak)); /* musl must still be able to load us */

static bool is_interpreter(const char *name) {
    size_t size = strcspn(name, "0123456789.");
    for (const char *word = table->interpreters; *word; word = strchr(word, ' ') + 1)
        if (!strncmp(word, name, size) && word[size] == ' ')
            return true;
    return false;
}

/* As `-c TEXT`, `-m MODULE` and `-` do: the words that follow are then not a script. */
static bool brings_own_code(const char *option) {
    return option[0] == '-' && option[1] != '-' && (!option[1] || strpbrk(option, "cms"));
}

static void note_started(const char *name) {
    struct place place;
    struct stat status;
    if (!name || raw_stat(AT_FDCWD, name, &status, 0) || !S_ISREG(status.st_mode))
        return;
    locate(&place, AT_FDCWD, name);
    if (place.nearest && place.nearest->zone != IMAGE && !may_load(&place))
        _exit(126);
    note_look(&place, true, STARTED);
}

/* The parent may have been unwatched, and only here does the script of `bash x` or `python x` show. */
void note_own_start(int count, char **arguments) {
    if (!on_exit) /* not glibc, which alone gives a constructor its arguments */
        return;
    on_exit(at_exit, NULL);
    note_started((const char *)getauxval(AT_EXECFN));
    char program[PATH_SIZE] = {0}; /* of a script, its interpreter */
    if (syscall(SYS_readlinkat, (long)AT_FDCWD, "/proc/self/exe", program, sizeof program - 1) > 0)
        note_started(program);
    if (count < 2 || !is_interpreter(base_name(arguments[0])))
        return;
    for (char **word = arguments + 1; *word && !brings_own_code(*word); word++) {
        if (**word != '-') {
            note_started(*word);
            break;
        }
    }
}
