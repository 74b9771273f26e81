/* The functions that the library stands in for, and the way to the real ones. */
#pragma once

#define WRAPPED(X) \
    X(open) X(open64) X(openat) X(openat64) X(__open_2) X(__open64_2) X(__openat_2) X(__openat64_2) \
    X(creat) X(creat64) X(fopen) X(fopen64) X(freopen) X(freopen64) \
    X(stat) X(stat64) X(lstat) X(lstat64) X(fstatat) X(fstatat64) X(statx) \
    X(__xstat) X(__xstat64) X(__lxstat) X(__lxstat64) X(__fxstatat) X(__fxstatat64) \
    X(access) X(eaccess) X(euidaccess) X(faccessat) X(chdir) X(fchdir) X(statvfs) X(statvfs64) \
    X(readdir) X(readdir64) X(readdir_r) X(readdir64_r) X(telldir) X(seekdir) X(rewinddir) X(closedir) \
    X(readlink) X(readlinkat) \
    X(opendir) X(fdopendir) X(scandir) X(scandir64) X(scandirat) X(scandirat64) \
    X(rename) X(renameat) X(renameat2) X(link) X(linkat) X(symlink) X(symlinkat) X(mkdir) X(mkdirat) X(mkdtemp) \
    X(mkstemp) X(mkstemp64) X(mkostemp) X(mkostemp64) X(mkstemps) X(mkstemps64) X(mkostemps) X(mkostemps64) \
    X(unlink) X(unlinkat) X(rmdir) X(remove) X(truncate) X(truncate64) X(chmod) X(fchmodat) X(utimensat) \
    X(execve) X(execveat) X(fexecve) X(execvpe) X(posix_spawn) X(posix_spawnp) X(system) X(popen) X(write) X(close) \
    X(dlopen) X(dlerror) X(getaddrinfo)

#define AS_NUMBER(name) NEXT_##name,
enum next { WRAPPED(AS_NUMBER) NEXT_COUNT };

/* Null where this version of glibc has no such function. */
void *next_function(enum next which);

/* Defines the function `name`, under another name in C so that it meets no declaration of glibc's. */
#define WRAP(type, name, parameters) \
    __attribute__((visibility("default"))) type wrap_##name parameters __asm__(#name); \
    type wrap_##name parameters

#define NEXT(name) ((__typeof__(wrap_##name) *)next_function(NEXT_##name))
