/* What the library's files share.
 *
 * A wrapper can run in a signal handler, between vfork and exec, or inside another library's malloc. So nothing but
 * listing.c allocates, nothing locks, and the library's own look-ups are raw system calls, which no other preloaded
 * library sees.
 */
#pragma once
#define _GNU_SOURCE

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "next.h"
#include "table.h"

static inline void restore_errno(const int *saved) { errno = *saved; }
#define KEEP_ERRNO __attribute__((cleanup(restore_errno), unused)) const int saved_errno = errno

/* In any other model, a thread's first use of the variable calls malloc. */
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

/* A path that a call names. */
struct place {
    int at; /* with `name`, as the call gave it */
    const char *name;
    struct entry *nearest; /* null if nothing is noted of it */
    unsigned length;
    bool is_known;    /* whether `path` is set */
    bool is_in_crowd; /* `nearest` is the folder of a crowd above it, and there may be a nearer entry */
    bool is_cut;      /* it was too long, and `path` is a folder above it */
    bool was_absent;  /* before a write */
    bool was_special; /* a pipe or a device, to which a write leaves no content */
    char path[PATH_SIZE];
};

/* start.c */
extern bool is_helper;              /* one of runpack's own processes, of which only the starts are noted */
extern char library_file[PATH_SIZE]; /* as LD_PRELOAD names it */
bool is_watching(void);

/* places.c */
void locate(struct place *place, int at, const char *name);
void locate_program(struct place *place, int at, const char *name);
void locate_exactly(struct place *place);
void locate_behind_link(struct place *place);
void remember_crowd(struct entry *folder);
void forget_working_folder(void);
void own_working_folder(void);
const char *base_name(const char *path);
static inline bool has_entry(const struct place *place) {
    return place->nearest && place->nearest->length == place->length && !place->is_cut;
}
static inline uint32_t flags_of(const struct place *place) { return has_entry(place) ? place->nearest->flags : 0; }

/* noting.c */
void make_entry(struct place *place, enum pool pool);
void note(struct place *place, uint32_t flags);
void note_look(struct place *place, bool is_found, uint32_t use);
void note_obstacle(struct place *place);
void note_failed_search(void);
void forget_search(void);
bool may_read(struct place *place);
bool may_load(struct place *place);
bool may_write(struct place *place, uint32_t use, bool truncates);
bool may_rename(struct place *from, uint32_t from_use, struct place *to, uint32_t to_use);
void note_write(struct place *place, uint32_t use);

/* asking.c */
enum stage ask(enum topic topic, const struct place *place, const struct place *origin, bool truncates);
enum stage ask_about_failure(enum topic topic, const struct place *place, const struct place *origin, bool truncates);

/* lent.c */
bool is_lent(int at, const char *name);
bool is_in_lent_folder(void);
bool is_borrowed(const struct place *place);
bool is_agents(const struct dirent *entry);
struct dirent *with_true_type(DIR *folder, struct dirent *entry);

/* programs.c, libraries.c, unseen_renames.c */
void expect_rename(const struct place *place, int descriptor);
void note_own_start(int count, char **arguments);
void note_libraries(void);
void forget_new_libraries(void);

static inline int refuse(void) {
    errno = EACCES;
    return -1;
}

static inline int raw_stat(int at, const char *name, struct stat *status, int flags) {
    return (int)syscall(SYS_newfstatat, (long)at, name, status, (long)flags);
}
