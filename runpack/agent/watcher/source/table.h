/* The file that a task's processes share with its agent. ../table.py has the same layout.
 *
 * It holds a tree of paths. Entries are only ever added and flags only ever set, so nothing needs a lock, and a
 * process that is killed at any point leaves the table sound.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { PATH_SIZE = 1024, BUCKETS = 1 << 16, SLOTS = 64 };

enum flag {
    /* notes.Use */
    SEEN = 1 << 0,
    READ = 1 << 1,
    LISTED = 1 << 2,
    STARTED = 1 << 3,
    CREATED = 1 << 4,
    REPLACED = 1 << 5,
    APPENDED = 1 << 6,
    UPDATED = 1 << 7,
    REMOVED = 1 << 8,
    MISSED = 1 << 9,
    /* table.Flag */
    FOLDER = 1 << 11,
    STAMPED = 1 << 12,
    NOT_STARTED = 1 << 13,
    IN_SEARCH = 1 << 14,
    LIBRARY = 1 << 15,
    UNWATCHED = 1 << 16,
    /* The library's own */
    AS_NAME = 1 << 10,   /* of a call: it acts on a link itself */
    DESCRIBED = 1 << 17, /* some process has begun to write the stamp, or has found a folder */
    CODE_ALLOWED = 1 << 18,
    WRITE_ALLOWED = 1 << 19,
    NOT_THE_HOSTS = 1 << 20, /* of a folder: only links in it are worth a question */
    TAKES_LIBRARY = 1 << 21,
    REJECTS_LIBRARY = 1 << 22,
    ABOVE_AREA = 1 << 23,

    USES = AS_NAME - 1,
    WRITES = CREATED | REPLACED | APPENDED | UPDATED | REMOVED,
};

enum zone { IGNORED, IMAGE, OWN, HOST };

/* Each has a budget of its own, so that a flood of one kind leaves room for the others. */
enum pool { HOST_READS, OTHER_READS, CHANGES, MISSES, CODE, POOLS };

/* An entry adds ONE to the weight of its folder, and an eighth as much at each level further up. So the folder of a
 * data set becomes heavy, however it is divided, and the home folder above it does not. */
enum { ONE = 1 << 12, HEAVY = 256 * ONE, HEAVY_WHEN_SHORT = 48 * ONE };

struct entry {
    _Atomic uint32_t flags;
    uint32_t parent, text;
    uint16_t length, zone;
    _Atomic uint32_t origin;     /* of a renamed folder, its former entry */
    _Atomic uint32_t crowd_uses; /* of the calls on paths below that have no entry */
    _Atomic uint32_t crowd_reads, crowd_writes, crowd_misses;
    _Atomic uint32_t weight;
    _Atomic uint32_t crowded_children, new_children;
    uint32_t hash, next;
    int64_t size, modified, changed;
};

/* notes.Topic, then table.Errand */
enum topic {
    LOADS_CODE = 1, WILL_WRITE, IS_READ_ONLY, CANNOT_RENAME, CANNOT_REMOVE, CANNOT_MAKE,
    WILL_REMOVE, HAS_NO_COMMAND, HAS_NO_PROGRAM, READS_MOUNTED_FILE, USES_MPI,
    WILL_START = 100, WILL_DROP_LINK, MAY_RENAME_UNSEEN, HAS_RENAMED_UNSEEN,
};

/* table.Stage, with notes.Answer and table.Reply as its last values */
enum stage {
    FREE, GO_ON, REFUSE, RETRY, DONE, GO_ON_IN_FOLDER, GO_ON_ALONE, GO_ON_ONCE, GO_ON_REPLACED,
    CLAIMED = 100, POSTED, UNANSWERED,
};

struct slot {
    _Atomic uint32_t state; /* a stage in the low byte, below a number that changes with each question */
    uint16_t topic, truncates;
    uint32_t process;
    char path[PATH_SIZE], origin[PATH_SIZE];
};

struct table {
    uint32_t budget, capacity, text_capacity;
    uint32_t areas_size; /* the text starts with the areas: each a zone, a path and a zero, the outer ones first */
    _Atomic uint32_t entries_used, text_used;
    _Atomic uint32_t doorbell;
    _Atomic uint32_t heartbeat; /* zero once the agent has left */
    _Atomic uint32_t last_heartbeat;
    _Atomic uint32_t has_settled_removal;
    _Atomic uint32_t spent[POOLS];
    uint32_t agent; /* its process id */
    uint32_t asks_about_updates; /* also before an append, a write in place, or a rename away */
    char code_suffixes[256], interpreters[256]; /* words, each followed by a space */
    struct slot slots[SLOTS];
    _Atomic uint32_t buckets[BUCKETS];
    struct entry entries[]; /* the first stands for none; the text follows the last */
};

_Static_assert(sizeof(struct entry) == 80 && sizeof(struct slot) == 2060, "see table.py");

/* Null in a process that is not watched. */
extern struct table *_Atomic table;

void map_table(const char *file);

/* The entry of a path, or else that of the deepest folder above it that has one. The root's path is empty. */
struct entry *nearest_entry(const char *path, unsigned length);

/* The entry of a path, made if need be. If the path belongs to a crowd, gives the entry of the crowd's folder. */
struct entry *enter(struct entry *nearest, const char *path, unsigned length, enum pool pool);

void set_flags(_Atomic uint32_t *flags, uint32_t added);

static inline uint32_t number_of(const struct entry *entry) { return (uint32_t)(entry - table->entries); }
static inline struct entry *parent_of(const struct entry *entry) { return &table->entries[entry->parent]; }
static inline char *text_at(uint32_t offset) { return (char *)&table->entries[table->capacity] + offset; }
