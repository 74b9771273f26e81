/* Finds and adds entries, and decides when a path is merely one of a crowd. */
#include "watcher.h"

#include <sys/mman.h>

struct table *_Atomic table;

static uint32_t hash_of(const char *path, unsigned length) {
    uint64_t hash = length, word;
    for (; length > 8; path += 8, length -= 8) {
        memcpy(&word, path, 8);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 29;
    }
    for (word = 0; length; length--)
        word = word << 8 | (unsigned char)*path++;
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return (uint32_t)((hash ^ hash >> 29) * 0x9e3779b97f4a7c15 >> 32);
}

static struct entry *in_chain(struct table *t, uint32_t number, uint32_t hash, const char *path, unsigned length) {
    const char *text = (char *)&t->entries[t->capacity];
    for (; number; number = t->entries[number].next) {
        struct entry *entry = &t->entries[number];
        if (entry->hash == hash && entry->length == length && !memcmp(text + entry->text, path, length))
            return entry;
    }
    return NULL;
}

static struct entry *nearest_in(struct table *t, const char *path, unsigned length) {
    for (;;) {
        uint32_t hash = hash_of(path, length);
        struct entry *entry = in_chain(t, t->buckets[hash % BUCKETS], hash, path, length);
        if (entry || !length)
            return entry;
        while (path[--length] != '/') {}
    }
}

struct entry *nearest_entry(const char *path, unsigned length) { return nearest_in(table, path, length); }

/* Where `amount` units start, or zero if there is no room. */
static uint32_t reserve(_Atomic uint32_t *used, uint32_t amount, uint32_t capacity) {
    uint32_t start = *used;
    do {
        if (start + amount > capacity)
            return 0;
    } while (!atomic_compare_exchange_weak(used, &start, start + amount));
    return start;
}

static struct entry *add(struct table *t, struct entry *parent, const char *path, unsigned length, enum zone zone) {
    uint32_t text = reserve(&t->text_used, length, t->text_capacity);
    uint32_t number = text ? reserve(&t->entries_used, 1, t->capacity) : 0;
    if (!number)
        return NULL;
    struct entry *entry = &t->entries[number];
    memcpy((char *)&t->entries[t->capacity] + text, path, length);
    entry->parent = (uint32_t)(parent - t->entries);
    entry->text = text;
    entry->length = (uint16_t)length;
    entry->zone = (uint16_t)zone;
    entry->hash = hash_of(path, length);
    _Atomic uint32_t *bucket = &t->buckets[entry->hash % BUCKETS];
    entry->next = *bucket;
    do {
        struct entry *rival = in_chain(t, entry->next, entry->hash, path, length);
        if (rival)
            return rival; /* ours stays without flags, which the agent passes over */
    } while (!atomic_compare_exchange_weak(bucket, &entry->next, number));
    for (uint32_t share = ONE; share && parent->length && parent->weight < HEAVY; share /= 8) {
        parent->weight += share;
        parent = &t->entries[parent->parent];
    }
    return entry;
}

static unsigned end_of_child(const struct entry *folder, const char *path, unsigned length) {
    const char *slash = memchr(path + folder->length + 1, '/', length - folder->length - 1);
    return slash ? (unsigned)(slash - path) : length;
}

/* Within the budget no path is. The same number of entries again is kept for paths that lie apart from the crowds. */
static bool is_crowded(const struct entry *folder, const char *path, unsigned length, enum pool pool) {
    uint32_t spent = table->spent[pool], budget = table->budget;
    if (spent < budget || spent >= 2 * budget)
        return spent >= budget;
    /* What follows a `..` is not below the folders that precede it. */
    for (; folder->length && !memmem(path + folder->length, length - folder->length, "/../", 4);
         folder = parent_of(folder))
        if (folder->weight >= (2 * spent < 3 * budget ? HEAVY : HEAVY_WHEN_SHORT))
            return true;
    return false;
}

struct entry *enter(struct entry *nearest, const char *path, unsigned length, enum pool pool) {
    if (nearest->length == length || is_crowded(nearest, path, length, pool))
        return nearest;
    while (nearest->length < length) {
        struct entry *child = add(table, nearest, path, end_of_child(nearest, path, length), nearest->zone);
        if (!child)
            break;
        table->spent[pool] += 1 + child->length / 128;
        nearest = child;
    }
    return nearest;
}

void set_flags(_Atomic uint32_t *flags, uint32_t added) {
    if ((*flags & added) != added) /* most calls only read, which keeps the memory shared between cores */
        *flags |= added;
}

/* Every process does this before it notes anything, so an entry always inherits the zone of its innermost area. */
static bool add_areas(struct table *t) {
    const char *area = (char *)&t->entries[t->capacity];
    for (const char *end = area + t->areas_size; area < end; area += strlen(area + 1) + 2) {
        const char *path = area + 1;
        unsigned length = (unsigned)strlen(path);
        struct entry *entry = nearest_in(t, path, length);
        if (!entry)
            entry = add(t, t->entries, "", 0, (enum zone)*area);
        while (entry && entry->length < length) {
            unsigned child = end_of_child(entry, path, length);
            set_flags(&entry->flags, ABOVE_AREA);
            entry = add(t, entry, path, child, child == length ? (enum zone)*area : (enum zone)entry->zone);
        }
        if (!entry)
            return false;
    }
    return true;
}

/* An editable install may have a library that is older than its agent. */
static bool has_our_layout(const struct table *t, size_t size) {
    return size == sizeof *t + t->capacity * sizeof(struct entry) + t->text_capacity;
}

void map_table(const char *file) {
    struct stat status;
    int descriptor = (int)syscall(SYS_openat, AT_FDCWD, file, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return;
    void *memory = MAP_FAILED;
    if (!syscall(SYS_fstat, descriptor, &status))
        memory = (void *)syscall(SYS_mmap, 0L, status.st_size, (long)(PROT_READ | PROT_WRITE), (long)MAP_SHARED,
                                 (long)descriptor, 0L);
    syscall(SYS_close, descriptor);
    if (memory != MAP_FAILED && has_our_layout(memory, (size_t)status.st_size) && add_areas(memory))
        table = memory;
}
