/* Turns the name in a call into an absolute path, and finds it in the table. */
#include "watcher.h"

/* The working folder's entry in the low half, or zero. The high half counts the changes of folder. */
static _Atomic uint64_t working_folder;
static _Atomic long owner; /* a child of vfork shares this memory but not the folder, so it must not fill it in */

/* A data loader reads below a few folders, again and again. To know them spares it the cache misses of a look-up. */
enum { CROWDS = 4 };
static struct entry *_Atomic crowds[CROWDS];
static atomic_uint crowds_seen;

void remember_crowd(struct entry *folder) {
    for (int index = 0; index < CROWDS; index++)
        if (crowds[index] == folder)
            return;
    if (!(folder->flags & ABOVE_AREA))
        crowds[crowds_seen++ % CROWDS] = folder;
}

static struct entry *crowd_above(const struct place *place, unsigned least_length) {
    for (int index = 0; index < CROWDS; index++) {
        struct entry *folder = crowds[index];
        if (folder && folder->length >= least_length && folder->length < place->length &&
            place->path[folder->length] == '/' && !memcmp(place->path, text_at(folder->text), folder->length))
            return folder;
    }
    return NULL;
}

void forget_working_folder(void) {
    uint64_t known = working_folder;
    while (!atomic_compare_exchange_weak(&working_folder, &known, (known | UINT32_MAX) + 1)) {}
}

void own_working_folder(void) {
    owner = syscall(SYS_getpid);
    forget_working_folder();
}

const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* These two write a folder's path and give its length, which is zero for the root and negative on failure. */
static long read_working_folder(char *path, bool may_remember) {
    uint64_t known = working_folder;
    if ((uint32_t)known && may_remember) {
        const struct entry *entry = &table->entries[(uint32_t)known];
        memcpy(path, text_at(entry->text), entry->length);
        return entry->length;
    }
    long length = syscall(SYS_getcwd, path, (long)PATH_SIZE) - 1;
    if (length < 1 || path[0] != '/')
        return -1;
    length -= length == 1;
    if (may_remember && syscall(SYS_getpid) == owner) {
        struct entry *entry = enter(nearest_entry(path, (unsigned)length), path, (unsigned)length, OTHER_READS);
        if (entry->length == length)
            atomic_compare_exchange_strong(&working_folder, &known, known | number_of(entry));
    }
    return length;
}

static long read_descriptor(int descriptor, char *path) {
    static const char folder[] = "/proc/self/fd/";
    char text[sizeof folder + 10] = {0}, *link = text + sizeof text - 1;
    unsigned rest = (unsigned)descriptor;
    do
        *--link = (char)('0' + rest % 10);
    while (rest /= 10);
    link = memcpy(link - strlen(folder), folder, strlen(folder));
    long length = syscall(SYS_readlinkat, (long)AT_FDCWD, link, path, (long)PATH_SIZE);
    return length < 1 || length == PATH_SIZE || path[0] != '/' ? -1 : length - (length == 1);
}

/* Drops `.` and doubled slashes. A `..` goes only while what precedes it is known to hold no link, and the
 * result is where the last one that has stayed ends. */
static unsigned append(struct place *place, const char *name) {
    unsigned last_up = 0;
    for (bool is_real = true; *name;) {
        const char *end = strchrnul(name, '/');
        size_t size = (size_t)(end - name);
        bool is_up = size == 2 && name[0] == '.' && name[1] == '.';
        if (is_up && is_real) {
            while (place->length && place->path[--place->length] != '/') {}
        } else if (size > 1 || (size && *name != '.')) {
            if (place->length + 1 + size >= PATH_SIZE) {
                place->is_cut = true;
                break;
            }
            place->path[place->length] = '/';
            memcpy(place->path + place->length + 1, name, size);
            place->length += 1 + (unsigned)size;
            last_up = is_up ? place->length : last_up;
            is_real = false;
        }
        name = end + (*end == '/');
    }
    place->path[place->length] = 0;
    return last_up;
}

void locate_exactly(struct place *place) {
    struct entry *nearest = nearest_entry(place->path, place->length);
    place->nearest = nearest->zone == IGNORED ? NULL : nearest;
    place->is_in_crowd = false;
}

/* What is written through a link is noted as LINK/., apart from what is done to the link itself. */
void locate_behind_link(struct place *place) {
    if (!place->is_cut && place->length + 2 < PATH_SIZE) {
        strcpy(place->path + place->length, "/.");
        place->length += 2;
        locate_exactly(place);
    }
}

static void find(struct place *place, int at, const char *name, bool is_program) {
    memset(place, 0, offsetof(struct place, path) + 1);
    place->at = at;
    place->name = name;
    if (!name || !is_watching() || (is_helper && !is_program) || (!*name && at == AT_FDCWD))
        return;
    if (*name != '/') {
        KEEP_ERRNO;
        long length = at == AT_FDCWD ? read_working_folder(place->path, !is_program) : read_descriptor(at, place->path);
        if (length < 0)
            return;
        place->length = (unsigned)length;
    }
    place->is_known = true;
    place->nearest = crowd_above(place, append(place, name));
    place->is_in_crowd = place->nearest;
    if (!place->is_in_crowd)
        locate_exactly(place);
}

void locate(struct place *place, int at, const char *name) { find(place, at, name, false); }
void locate_program(struct place *place, int at, const char *name) { find(place, at, name, true); }
