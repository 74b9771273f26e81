/* Rust's tempfile, which safetensors saves with, makes .tmpXXXXXX through glibc but renames it by a system call of its
 * own. It closes the file only then, and the descriptor tells where it went. ../unseen_renames.py is the other half. */
#include "watcher.h"

static THREAD_LOCAL struct {
    struct entry *entry; /* null if this thread has no such file open */
    int descriptor;
    ino_t inode;
} temporary;

/* For a file that has just been made with O_EXCL. */
void expect_rename(const struct place *place, int descriptor) {
    KEEP_ERRNO;
    struct stat status;
    if (!has_entry(place) || strncmp(base_name(place->path), ".tmp", 4) || syscall(SYS_fstat, descriptor, &status))
        return;
    ask(MAY_RENAME_UNSEEN, place, NULL, false);
    temporary.entry = place->nearest;
    temporary.descriptor = descriptor;
    temporary.inode = status.st_ino;
}

__attribute__((noinline)) static void look_for_rename(int descriptor) {
    KEEP_ERRNO;
    struct entry *entry = temporary.entry;
    struct place from = {.is_known = true}, to;
    struct stat status;
    temporary.entry = NULL;
    if (syscall(SYS_fstat, descriptor, &status) || status.st_ino != temporary.inode)
        return;
    memcpy(from.path, text_at(entry->text), entry->length);
    locate(&to, descriptor, "");
    bool has_moved = status.st_nlink && to.nearest && strcmp(base_name(to.path), base_name(from.path));
    if (!has_moved || entry->flags & REMOVED) {
        ask(HAS_RENAMED_UNSEEN, &from, &from, false);
        return;
    }
    to.was_absent = ask(HAS_RENAMED_UNSEEN, &to, &from, true) != GO_ON_REPLACED;
    make_entry(&to, CHANGES);
    note_write(&to, CREATED | REPLACED);
}

WRAP(int, close, (int descriptor)) {
    if (temporary.entry && temporary.descriptor == descriptor)
        look_for_rename(descriptor);
    return NEXT(close)(descriptor);
}
