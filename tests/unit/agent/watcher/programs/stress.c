/* Uses files from threads, signal handlers and the children of fork and vfork, all at once, and checks errno. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, FILES = 200, CHILDREN = 10, UNUSED_ERROR = 4242 };

static void touch(const char *name, int flags) {
    errno = UNUSED_ERROR;
    int descriptor = open(name, flags, 0644);
    assert(descriptor >= 0 && errno == UNUSED_ERROR);
    close(descriptor);
}

static void on_alarm(int number) {
    int error = errno;
    touch("in-handler", O_RDONLY);
    touch("made-in-handler", O_WRONLY | O_CREAT | O_TRUNC);
    errno = error;
}

static void *work(void *number) {
    char name[64], final[64];
    struct stat status;
    for (int index = 0; index < FILES; index++) {
        sprintf(name, "data/%d", index);
        touch(name, O_RDONLY);
        sprintf(name, "absent/%d", index);
        assert(stat(name, &status) && errno == ENOENT);
        sprintf(name, "out/%ld-%d.tmp", (long)number, index);
        sprintf(final, "out/%ld-%d", (long)number, index);
        touch(name, O_WRONLY | O_CREAT | O_EXCL);
        assert(!rename(name, final) && errno == UNUSED_ERROR);
        assert(mkdir("out", 0700) && errno == EEXIST);
    }
    return NULL;
}

static void reap(pid_t child) {
    int status;
    while (waitpid(child, &status, 0) < 0)
        assert(errno == EINTR);
    assert(status == 0);
}

/* With no variables, and in a folder that its parent must not take for its own. */
static void start_by_vfork(void) {
    pid_t child = vfork();
    if (!child) {
        if (!chdir("elsewhere"))
            execle("/bin/cat", "cat", "after-vfork", NULL, (char *[]){NULL});
        _exit(1);
    }
    reap(child);
}

int main(void) {
    pthread_t threads[THREADS];
    for (int descriptor = 3; descriptor < 1024; descriptor++)
        close(descriptor);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
    raise(SIGALRM);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    for (long number = 0; number < THREADS; number++)
        pthread_create(&threads[number], NULL, work, (void *)number);
    for (int round = 0; round < CHILDREN; round++) {
        pid_t child = fork();
        if (!child) {
            touch("after-fork", O_RDONLY);
            _exit(0);
        }
        reap(child);
        start_by_vfork();
    }
    for (int number = 0; number < THREADS; number++)
        pthread_join(threads[number], NULL);
    signal(SIGALRM, SIG_IGN);
    for (int descriptor = 3; descriptor < 1024; descriptor++)
        assert(fcntl(descriptor, F_GETFD) < 0);
    return 0;
}
