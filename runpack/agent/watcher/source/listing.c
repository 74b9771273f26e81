/* Lists a folder of the image by name, as SquashFS does, also where it is unpacked. A disk has an order of its own,
 * and a program that loads plug-ins as it finds them would differ from node to node.
 *
 * This file allocates, as opendir does.
 */
#include "watcher.h"

#include <stdlib.h>

struct listing {
    DIR *folder;
    struct dirent *entries; /* null if the folder is read as it lies */
    long count, next;
};

enum { DESCRIPTORS = 1 << 16 };
static struct listing listings[DESCRIPTORS];

/* By its real path, since a link may lead from the image to the host's data. The job's /tmp counts as the image too. */
static __attribute__((noinline)) bool is_of_image(int descriptor) {
    struct place place;
    locate(&place, descriptor, "");
    return place.nearest && place.nearest->zone == IMAGE && syscall(SYS_faccessat, (long)descriptor, ".", (long)W_OK);
}

static int by_name(const void *one, const void *other) {
    return strcmp(((const struct dirent *)one)->d_name, ((const struct dirent *)other)->d_name);
}

static bool read_all(struct listing *listing) {
    struct dirent *(*read_one)(DIR *) = next_function(NEXT_readdir64);
    long room = 0;
    for (struct dirent *entry; errno = 0, entry = read_one(listing->folder);) {
        if (listing->count == room) {
            struct dirent *more = realloc(listing->entries, (size_t)(room = 2 * room + 16) * sizeof *entry);
            if (!more)
                return false;
            listing->entries = more;
        }
        if (entry->d_reclen > sizeof *entry)
            return false;
        memcpy(&listing->entries[listing->count++], entry, entry->d_reclen);
    }
    return !errno && listing->count;
}

static struct listing *slot_of(DIR *folder) {
    KEEP_ERRNO;
    unsigned descriptor = folder ? (unsigned)dirfd(folder) : DESCRIPTORS;
    return descriptor < DESCRIPTORS ? &listings[descriptor] : NULL;
}

static void forget(struct listing *listing) {
    if (listing) {
        free(listing->entries);
        *listing = (struct listing){0};
    }
}

WRAP(void, rewinddir, (DIR *folder)) {
    forget(slot_of(folder));
    NEXT(rewinddir)(folder);
}

/* Null for a folder that is read as it lies. */
static struct listing *sorted(DIR *folder) {
    KEEP_ERRNO;
    struct listing *listing = slot_of(folder);
    if (listing && listing->folder != folder) {
        forget(listing);
        listing->folder = folder;
        if (!is_of_image(dirfd(folder)))
            return NULL;
        if (read_all(listing)) {
            qsort(listing->entries, (size_t)listing->count, sizeof *listing->entries, by_name);
        } else {
            wrap_rewinddir(folder);
            listing->folder = folder;
        }
    }
    return listing && listing->entries ? listing : NULL;
}

static struct dirent *take(struct listing *listing) {
    return 0 <= listing->next && listing->next < listing->count ? &listing->entries[listing->next++] : NULL;
}

#define FAMILY(size) \
    WRAP(struct dirent *, readdir##size, (DIR *folder)) { \
        struct listing *listing = sorted(folder); \
        struct dirent *entry; \
        while ((entry = listing ? take(listing) : NEXT(readdir##size)(folder)) && is_agents(entry)) {} \
        return with_true_type(folder, entry); \
    } \
    WRAP(int, readdir##size##_r, (DIR *folder, struct dirent *entry, struct dirent **result)) { \
        struct listing *listing = sorted(folder); \
        if (!listing) \
            return NEXT(readdir##size##_r)(folder, entry, result); \
        struct dirent *next = take(listing); \
        *result = next ? memcpy(entry, next, offsetof(struct dirent, d_name) + strlen(next->d_name) + 1) : NULL; \
        return 0; \
    }

FAMILY()
FAMILY(64)

WRAP(long, telldir, (DIR *folder)) {
    struct listing *listing = sorted(folder);
    return listing ? listing->next : NEXT(telldir)(folder);
}

WRAP(void, seekdir, (DIR *folder, long position)) {
    struct listing *listing = sorted(folder);
    if (listing)
        listing->next = position;
    else
        NEXT(seekdir)(folder, position);
}

WRAP(int, closedir, (DIR *folder)) {
    forget(slot_of(folder));
    return NEXT(closedir)(folder);
}
