// slow_fs FOLDER COUNTER: covers FOLDER with a read-only view of itself in which each operation takes 1 ms.
// It stands in for Lustre. COUNTER grows by one byte an operation. Once seen, names and data stay in the kernel's cache.
#define _GNU_SOURCE
#define FUSE_USE_VERSION 31
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse3/fuse.h>
#include <unistd.h>

static int root, counter;

static void round_trip(void) {
    if (write(counter, ".", 1) == 1) usleep(1000);
}

static const char *relative(const char *path) { return path[1] ? path + 1 : "."; }

static int answer(ssize_t result) { return result < 0 ? -errno : (int)result; }

static int on_getattr(const char *path, struct stat *status, struct fuse_file_info *) {
    round_trip();
    return answer(fstatat(root, relative(path), status, AT_SYMLINK_NOFOLLOW));
}

static int on_readlink(const char *path, char *text, size_t size) {
    round_trip();
    int length = answer(readlinkat(root, relative(path), text, size - 1));
    if (length < 0) return length;
    text[length] = '\0';
    return 0;
}

static int on_open(const char *path, struct fuse_file_info *file) {
    round_trip();
    int descriptor = answer(openat(root, relative(path), O_RDONLY));
    file->fh = descriptor;
    return descriptor < 0 ? descriptor : 0;
}

static int on_read(const char *, char *buffer, size_t size, off_t offset, struct fuse_file_info *file) {
    round_trip();
    return answer(pread(file->fh, buffer, size, offset));
}

static int on_release(const char *, struct fuse_file_info *file) { return answer(close(file->fh)); }

static int on_readdir(const char *path, void *buffer, fuse_fill_dir_t add, off_t, struct fuse_file_info *,
                      enum fuse_readdir_flags) {
    round_trip();
    DIR *folder = fdopendir(openat(root, relative(path), O_RDONLY));
    if (!folder) return -errno;
    for (struct dirent *entry; (entry = readdir(folder));) add(buffer, entry->d_name, NULL, 0, 0);
    return closedir(folder);
}

int main(int count, char **words) {
    if (count != 3) return 2;
    root = open(words[1], O_RDONLY);
    counter = open(words[2], O_WRONLY | O_CREAT | O_APPEND, 0644);
    if (root < 0 || counter < 0) return 1;
    struct fuse_operations operations = {.getattr = on_getattr, .readlink = on_readlink, .open = on_open,
                                         .read = on_read, .release = on_release, .readdir = on_readdir};
    char *options = "-oro,allow_other,kernel_cache,entry_timeout=3600,attr_timeout=3600,negative_timeout=3600";
    return fuse_main(3, ((char *[]){words[0], options, words[1]}), &operations, NULL);
}
