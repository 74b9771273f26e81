/* Notes what a call did with a path, and asks the agent before those calls that it must judge. */
#include "watcher.h"

enum { MANY_CROWDS = 32 /* as in folding.py */, MANY_NEW_FILES = 1000 };

/* This thread's latest look-up, if that was a miss, and whether the one before it missed the same name. */
static THREAD_LOCAL struct {
    struct entry *entry;
    bool is_search;
} last_miss;

static enum pool pool_for(const struct place *place, uint32_t flags) {
    if (flags & (STARTED | NOT_STARTED | LIBRARY | UNWATCHED))
        return CODE;
    if (flags & (WRITES | MISSED))
        return flags & WRITES ? CHANGES : MISSES;
    return place->nearest->zone == HOST ? HOST_READS : OTHER_READS;
}

void make_entry(struct place *place, enum pool pool) {
    if (place->is_in_crowd)
        locate_exactly(place);
    place->nearest = enter(place->nearest, place->path, place->length, pool);
}

static void count(_Atomic uint32_t *calls) {
    if (*calls < INT32_MAX)
        atomic_fetch_add_explicit(calls, 1, memory_order_relaxed);
}

static void note_in_crowd(struct entry *folder, uint32_t flags) {
    if (flags & (WRITES | MISSED)) {
        set_flags(&folder->crowd_uses, flags & (WRITES | MISSED));
        count(flags & WRITES ? &folder->crowd_writes : &folder->crowd_misses);
        if (!(flags & READ))
            return;
    }
    if (!folder->crowd_reads)
        parent_of(folder)->crowded_children++;
    if (folder->length && parent_of(folder)->crowded_children >= MANY_CROWDS && !(parent_of(folder)->flags & ABOVE_AREA))
        folder = parent_of(folder);
    set_flags(&folder->crowd_uses, flags & (SEEN | READ | LISTED | STARTED));
    count(&folder->crowd_reads);
    if (folder->weight >= HEAVY_WHEN_SHORT)
        remember_crowd(folder);
}

void note(struct place *place, uint32_t flags) {
    if (!place->nearest)
        return;
    if (place->is_in_crowd && !(flags & ~(place->nearest->crowd_uses & (SEEN | READ | LISTED)))) {
        count(&place->nearest->crowd_reads);
        return;
    }
    make_entry(place, pool_for(place, flags));
    struct entry *entry = place->nearest;
    if (has_entry(place)) {
        /* What is read after this is the run's own work, and no input. */
        set_flags(&entry->flags, (entry->flags & (REPLACED | CREATED)) == REPLACED ? flags & ~READ : flags);
    } else if (flags & USES) {
        note_in_crowd(entry, flags);
    }
}

/* Keeps what the path was when the run first found it. */
static void describe(struct entry *entry, const struct stat *status) {
    if (atomic_fetch_or(&entry->flags, DESCRIBED) & DESCRIBED)
        return;
    entry->size = status->st_size;
    entry->modified = (int64_t)((uint64_t)status->st_mtim.tv_sec * 1000000000 + (uint64_t)status->st_mtim.tv_nsec);
    entry->changed = (int64_t)((uint64_t)status->st_ctim.tv_sec * 1000000000 + (uint64_t)status->st_ctim.tv_nsec);
    entry->flags |= S_ISDIR(status->st_mode) ? FOLDER : S_ISREG(status->st_mode) ? STAMPED : 0;
}

static bool has_same_name(const struct entry *entry, const struct place *place) {
    const char *name = base_name(place->path) - 1;
    size_t size = strlen(name);
    return entry->length >= size && !memcmp(text_at(entry->text) + entry->length - size, name, size);
}

/* For a call that does not write. If it has failed, errno says why. */
void note_look(struct place *place, bool is_found, uint32_t use) {
    if (!place->is_known || (!is_found && errno != ENOENT))
        return;
    struct entry *earlier = last_miss.entry;
    bool is_search = earlier && place->length && earlier != place->nearest && has_same_name(earlier, place);
    if (is_search)
        set_flags(&earlier->flags, IN_SEARCH);
    note(place, is_found ? use : use & STARTED ? MISSED | NOT_STARTED : MISSED);
    if (is_found || place->nearest) {
        last_miss.entry = !is_found && has_entry(place) ? place->nearest : NULL;
        last_miss.is_search = is_search;
    }
    if (is_found && has_entry(place) && !(place->nearest->flags & (DESCRIBED | CREATED))) {
        KEEP_ERRNO;
        struct stat status;
        if (!raw_stat(place->at, place->name, &status, AT_EMPTY_PATH))
            describe(place->nearest, &status);
    }
}

/* For a write that has failed. A program may learn from its error that the path is there. */
void note_obstacle(struct place *place) {
    if (errno == EEXIST || errno == ENOTEMPTY)
        note_look(place, true, SEEN);
}

void forget_search(void) { last_miss.entry = NULL; }

/* A shell has given up on a command. It was the name of the search that has just failed. */
void note_failed_search(void) {
    struct entry *entry = last_miss.entry;
    if (!entry || !(last_miss.is_search || entry->flags & NOT_STARTED))
        return;
    if (last_miss.is_search)
        set_flags(&entry->flags, NOT_STARTED | IN_SEARCH);
    struct place place = {.is_known = true};
    memcpy(place.path, text_at(entry->text), entry->length);
    ask(last_miss.is_search ? HAS_NO_COMMAND : HAS_NO_PROGRAM, &place, NULL, false);
}

/* Asks unless the path is known to be harmless, and remembers a consent as `allowed`. */
static bool is_allowed(enum topic topic, struct place *place, const struct place *origin, uint32_t allowed,
                       bool is_link, bool truncates) {
    struct entry *folder = has_entry(place) ? parent_of(place->nearest) : place->nearest;
    bool is_in_folder = place->length && folder->length == base_name(place->path) - 1 - place->path;
    if (flags_of(place) & allowed || (is_in_folder && folder->flags & NOT_THE_HOSTS && !is_link))
        return true;
    enum stage answer = ask(topic, place, origin, truncates);
    if (answer == GO_ON_IN_FOLDER && is_in_folder)
        set_flags(&folder->flags, NOT_THE_HOSTS);
    if (answer != REFUSE && answer != GO_ON_ONCE && has_entry(place))
        set_flags(&place->nearest->flags, allowed);
    return answer != REFUSE;
}

bool may_load(struct place *place) {
    KEEP_ERRNO;
    struct stat status;
    if (!place->nearest || flags_of(place) & CODE_ALLOWED)
        return true;
    if (raw_stat(place->at, place->name, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) || S_ISDIR(status.st_mode))
        return true;
    make_entry(place, CODE);
    /* A crowd of source files is a data set. */
    return !has_entry(place) || is_allowed(LOADS_CODE, place, NULL, CODE_ALLOWED, S_ISLNK(status.st_mode), false);
}

/* By its last suffix that is not a version number, as in libz.so.1.3. */
static bool is_named_like_code(const struct place *place) {
    const char *end = place->path + place->length, *start = end;
    for (bool is_number = true; start > place->path && *--start != '/' && end - start < 8;) {
        if (*start != '.') {
            is_number &= *start >= '0' && *start <= '9';
        } else if (is_number) {
            end = start;
        } else {
            size_t size = (size_t)(end - start);
            for (const char *letter = table->code_suffixes; (letter = strchr(letter + 1, start[1]));)
                if (letter[size - 1] == ' ' && !memcmp(letter - 1, start, size))
                    return true;
            break;
        }
    }
    return false;
}

/* To replace the host's file takes away the frozen one that is mounted over it. The inode tells when to ask again. */
static bool is_still_frozen(const struct place *place) {
    static _Atomic uint64_t allowed[512];
    KEEP_ERRNO;
    struct stat status = {0};
    if (!has_entry(place) || place->nearest->zone != OWN || parent_of(place->nearest)->zone != HOST)
        return true;
    raw_stat(place->at, place->name, &status, 0);
    uint64_t inode = status.st_ino ^ (uint64_t)status.st_dev << 40;
    _Atomic uint64_t *known = &allowed[number_of(place->nearest) % (sizeof allowed / sizeof *allowed)];
    if (S_ISDIR(status.st_mode) || (inode && *known == inode))
        return true;
    if (ask(READS_MOUNTED_FILE, place, NULL, false) == REFUSE)
        return false;
    *known = inode;
    return true;
}

bool may_read(struct place *place) {
    if (!is_still_frozen(place))
        return false;
    return !place->nearest || place->nearest->zone == IMAGE || !is_named_like_code(place) || may_load(place);
}

/* A new file harms nobody, and after so many with a number in their names the agent knows of the series. */
static bool is_one_of_many(const struct place *place) {
    if (!strpbrk(base_name(place->path), "0123456789"))
        return false;
    return !has_entry(place) || parent_of(place->nearest)->new_children++ >= MANY_NEW_FILES;
}

/* `use` is what the call does to a file that exists, and holds CREATED if it would make one that does not.
 * Of a rename, `origin` is the other name. */
static bool may_change(struct place *place, const struct place *origin, uint32_t use, bool truncates) {
    if (!place->nearest)
        return true;
    KEEP_ERRNO;
    struct stat status;
    place->was_absent = raw_stat(place->at, place->name, &status, AT_SYMLINK_NOFOLLOW);
    bool is_link = !place->was_absent && S_ISLNK(status.st_mode);
    if (place->is_in_crowd)
        locate_exactly(place);
    if (is_link && !(use & AS_NAME)) {
        place->was_absent = raw_stat(place->at, place->name, &status, 0);
        locate_behind_link(place);
    } else if (is_link && use & (REPLACED | REMOVED) && has_entry(place)) {
        ask(WILL_DROP_LINK, place, NULL, false);
    }
    if (!(use & (place->was_absent ? CREATED : WRITES & ~CREATED)))
        return true; /* the call will fail, or will change nothing */
    place->was_special = !place->was_absent && !S_ISREG(status.st_mode) && !(use & AS_NAME);
    make_entry(place, CHANGES);
    if (has_entry(place) && !place->was_absent && !S_ISLNK(status.st_mode))
        describe(place->nearest, &status);
    if (use & REMOVED) {
        bool is_asked = origin ? table->asks_about_updates : S_ISREG(status.st_mode);
        return !is_asked || !has_entry(place) || is_allowed(WILL_REMOVE, place, NULL, 0, false, false);
    }
    bool is_harmless = !(use & REPLACED || table->asks_about_updates) || place->was_special;
    if (use & FOLDER || (place->was_absent ? is_one_of_many(place) : is_harmless))
        return true;
    /* A run gives a name up by removing it, and each rename gives one up. */
    uint32_t allowed = origin || flags_of(place) & REMOVED ? 0 : WRITE_ALLOWED;
    return is_allowed(WILL_WRITE, place, origin, allowed, is_link, truncates && use & REPLACED);
}

bool may_write(struct place *place, uint32_t use, bool truncates) { return may_change(place, NULL, use, truncates); }

bool may_rename(struct place *from, uint32_t from_use, struct place *to, uint32_t to_use) {
    return may_change(from, to, from_use, false) && (from->was_absent || may_change(to, from, to_use, true));
}

/* After a call that may_write has allowed, and that has succeeded. */
void note_write(struct place *place, uint32_t use) {
    if (place->was_absent && use & CREATED)
        use = (use & (AS_NAME | FOLDER | APPENDED)) | (flags_of(place) & REMOVED ? REPLACED : CREATED);
    else
        use &= ~CREATED;
    note(place, use & USES && !place->was_special ? use : SEEN);
}
