/* Tells the agent the size of MPI's world, the first time that a process relies on it, and of an abort.
 *
 * No header of MPI's is needed, since each of its arguments is passed as one word. These calls never run in a signal
 * handler, so they may use the dynamic linker.
 */
#include "watcher.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

typedef uintptr_t word;
enum use { ASKS_SIZE, TAKES_PART, SPAWNS, ABORTS, KINDS_OF_USE };
enum { SOME_ERROR = 16 };

/* The function that the calls from a range of addresses would have reached. A process may hold several MPIs. */
struct binding {
    word start, end;
    void *function;
};

struct search {
    word address; /* of the loaded file to find, or 0 for the one that comes after `skipped` others */
    int skipped;
    const char *name;
    word start, end;
};

static int match_file(struct dl_phdr_info *file, __attribute__((unused)) size_t size, void *data) {
    struct search *search = data;
    for (const ElfW(Phdr) *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum; part++) {
        if (part->p_type != PT_LOAD || !(part->p_flags & PF_X))
            continue;
        search->name = file->dlpi_name;
        search->start = file->dlpi_addr + part->p_vaddr;
        search->end = search->start + part->p_memsz;
        if (search->address ? search->start <= search->address && search->address < search->end : !search->skipped--)
            return 1;
    }
    return 0;
}

static void *symbol(void *scope, const char *name) {
    void *found = dlsym(scope, name);
    if (!found)
        ((char *(*)(void))next_function(NEXT_dlerror))();
    return found;
}

/* In a loaded file or in those that it needs. The file is left open, so that the address stays good. */
static void *symbol_in(const char *file, const char *name) {
    void *handle = ((void *(*)(const char *, int))next_function(NEXT_dlopen))(file, RTLD_LAZY | RTLD_NOLOAD);
    return handle ? symbol(handle, name) : NULL;
}

/* Python loads an extension and its MPI privately, where RTLD_NEXT does not look. */
static struct binding bind_call(const char *name, word caller) {
    struct search own = {.address = caller}, any = {0};
    void *function = symbol(RTLD_NEXT, name);
    if (function)
        return (struct binding){0, UINTPTR_MAX, function};
    if (dl_iterate_phdr(match_file, &own))
        function = symbol_in(own.name, name);
    else
        own = (struct search){.start = caller, .end = caller + 1};
    /* After a tail call, the return address is not in the file that needs MPI. */
    for (int index = 0; !function && (any.skipped = index, dl_iterate_phdr(match_file, &any)); index++)
        function = symbol_in(any.name, name);
    return (struct binding){own.start, own.end, function};
}

/* The handles of MPI_COMM_WORLD and MPI_COMM_SELF. False for a library of none of the three ABIs, such as a stub. */
static bool find_communicators(const char *library, word *world, word *self) {
    int (*get_abi)(int *, int *) = symbol_in(library, "PMPI_Abi_get_version"), major = 0, minor;
    if (symbol_in(library, "ompi_mpi_comm_world")) {
        word *handles[] = {world, self};
        const char *names[] = {"ompi_mpi_comm_world", "ompi_mpi_comm_self"};
        for (int index = 0; index < 2; index++) {
            void *moved = symbol(RTLD_DEFAULT, names[index]); /* a program may have the copy that counts */
            *handles[index] = (word)(moved ? moved : symbol_in(library, names[index]));
        }
    } else if (get_abi && !get_abi(&major, &minor) && major > 0) {
        *world = 0x101, *self = 0x102;
    } else if (symbol_in(library, "MPIR_Dup_fn")) { /* MPICH, and Intel's, Cray's and MVAPICH */
        *world = 0x44000000, *self = 0x44000001;
    } else {
        return false;
    }
    return true;
}

static bool holds(const char *library, const char *question) {
    int (*function)(int *) = symbol_in(library, question), answer = 0;
    return function && !function(&answer) && answer;
}

/* Whether the call concerns no other process. Where a handle is an int, the upper half of its word is not defined. */
static bool is_alone(enum use use, word communicator, word self) {
    return use != SPAWNS && use != ABORTS && (uint32_t)communicator == (uint32_t)self;
}

static void report(enum use use, void *function, word caller, word communicator, int code) {
    static const char *const names[KINDS_OF_USE] = {"size", "part", "spawn", "abort"};
    static atomic_bool has_reported[KINDS_OF_USE];
    static _Atomic word known_self;
    static void *_Atomic of_a_stub;
    if (has_reported[use] || function == of_a_stub || is_alone(use, communicator, known_self))
        return;
    KEEP_ERRNO;
    Dl_info library, from;
    word world, self;
    if (!is_watching() || !dladdr(function, &library) || !find_communicators(library.dli_fname, &world, &self)) {
        of_a_stub = function;
        return;
    }
    known_self = self;
    bool is_internal = dladdr((void *)caller, &from) && from.dli_fbase == library.dli_fbase;
    if (is_internal || is_alone(use, communicator, self))
        return;
    int (*get_size)(word, int *) = symbol_in(library.dli_fname, "PMPI_Comm_size"), size;
    int (*get_rank)(word, int *) = symbol_in(library.dli_fname, "PMPI_Comm_rank"), rank;
    if (!get_size || !get_rank || !holds(library.dli_fname, "PMPI_Initialized") ||
        holds(library.dli_fname, "PMPI_Finalized") || get_size(world, &size) || get_rank(world, &rank))
        return;
    struct place place = {.is_known = true};
    snprintf(place.path, sizeof place.path, "%s %d %d %d %s", names[use], rank, size, code,
             base_name(library.dli_fname));
    ask(USES_MPI, &place, NULL, false);
    has_reported[use] = true;
}

#define WORDS_1 word a
#define WORDS_2 WORDS_1, word b
#define WORDS_4 WORDS_2, word c, word d
#define WORDS_5 WORDS_4, word e
#define WORDS_6 WORDS_5, word f
#define WORDS_7 WORDS_6, word g
#define WORDS_8 WORDS_7, word h
#define WORDS_9 WORDS_8, word i
#define NAMES_1 a
#define NAMES_2 NAMES_1, b
#define NAMES_4 NAMES_2, c, d
#define NAMES_5 NAMES_4, e
#define NAMES_6 NAMES_5, f
#define NAMES_7 NAMES_6, g
#define NAMES_8 NAMES_7, h
#define NAMES_9 NAMES_8, i

/* A call binds to the first version in versions.map even if it is hidden, as here. dlsym passes it by, so a program
 * that asks whether MPI is loaded gets the true answer. */
#define MPI_CALL(name, count, communicator, use) MPI_CALL_WITH_CODE(name, count, communicator, use, 0)
#define MPI_CALL_WITH_CODE(name, count, communicator, use, code) \
    __asm__(".symver runpack_" #name ", " #name "@GLIBC_2.2.5"); \
    __attribute__((visibility("default"))) int runpack_##name(WORDS_##count) { \
        static THREAD_LOCAL struct binding bound; \
        word caller = (word)__builtin_return_address(0); \
        if (!bound.function || caller < bound.start || caller >= bound.end) \
            bound = bind_call(#name, caller); \
        int (*function)(WORDS_##count) = bound.function; \
        if (!function) \
            return SOME_ERROR; \
        report(use, function, caller, communicator, (int)code); \
        return function(NAMES_##count); \
    }

/* Only calls that every MPI has. mpi4py tests for newer ones by weak references, which these would satisfy. */
MPI_CALL(MPI_Comm_size, 2, a, ASKS_SIZE)
MPI_CALL(MPI_Comm_rank, 2, a, TAKES_PART)
MPI_CALL(MPI_Comm_test_inter, 2, a, TAKES_PART) /* mpi4py begins its collectives with this */
MPI_CALL(MPI_Comm_split, 4, a, TAKES_PART)
MPI_CALL(MPI_Barrier, 1, a, TAKES_PART)
MPI_CALL(MPI_Bcast, 5, e, TAKES_PART)
MPI_CALL(MPI_Allreduce, 6, f, TAKES_PART)
MPI_CALL(MPI_Reduce, 7, g, TAKES_PART)
MPI_CALL(MPI_Allgather, 7, g, TAKES_PART)
MPI_CALL(MPI_Allgatherv, 8, h, TAKES_PART)
MPI_CALL(MPI_Alltoall, 7, g, TAKES_PART)
MPI_CALL(MPI_Gather, 8, h, TAKES_PART)
MPI_CALL(MPI_Scatter, 8, h, TAKES_PART)
MPI_CALL_WITH_CODE(MPI_Abort, 2, a, ABORTS, b)
MPI_CALL(MPI_Comm_spawn, 8, f, SPAWNS)
MPI_CALL(MPI_Comm_spawn_multiple, 9, g, SPAWNS)
