/* Keeps Slurm's TERM from the process that preloads this. A TERM from anyone else acts as it always does.
 *
 * Some process trackers signal every process of a job. Ignoring or blocking TERM is no help against that: torchrun
 * and data loaders set it up anew, and programs need it to end their own children. Only its sender tells the two apart.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define SENDER "RUNPACK_SLURMSTEPD"
#define MARKER SIGSTKFLT /* nothing sends it; agent/processes.py reads whether it is caught */

typedef void Handler(int, siginfo_t *, void *);

static int (*next_sigaction)(int, const struct sigaction *, struct sigaction *);
static sighandler_t (*next_signal)(int, sighandler_t);
static pid_t slurmstepd;
static pid_t owner; /* of this memory, which a child of vfork shares and must not change */
static Handler *volatile own_handler;
static volatile int own_flags;

static bool is_slurms(const siginfo_t *info) {
    return slurmstepd && info->si_signo == SIGTERM && info->si_code == SI_USER && info->si_pid == slurmstepd;
}

static void in_place_of_default(int number, siginfo_t *info, void *context) {
    (void)context;
    if (is_slurms(info)) return;
    next_sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    raise(number);
}

static void in_place_of_handler(int number, siginfo_t *info, void *context) {
    Handler *handler = own_handler;
    if (is_slurms(info)) return;
    if (own_flags & SA_RESETHAND) sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    handler(number, info, context);
}

static const struct sigaction AS_DEFAULT = {
    .sa_sigaction = in_place_of_default,
    .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK,
};

/* From outside, TERM always looks caught. The marker is caught too while the program would die of TERM. */
static void mark(bool would_die) {
    struct sigaction now;
    if (next_sigaction(MARKER, NULL, &now) || (now.sa_handler != SIG_DFL && now.sa_sigaction != in_place_of_default)) return;
    next_sigaction(MARKER, would_die ? &AS_DEFAULT : &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
}

static int set_term(const struct sigaction *wanted) {
    struct sigaction action = *wanted;
    mark(action.sa_handler == SIG_DFL);
    if (action.sa_handler == SIG_DFL) {
        action = AS_DEFAULT;
    } else if (action.sa_handler != SIG_IGN && action.sa_sigaction != in_place_of_default) {
        if (action.sa_sigaction != in_place_of_handler) own_handler = action.sa_sigaction, own_flags = action.sa_flags;
        action.sa_sigaction = in_place_of_handler;
        action.sa_flags = (int)((unsigned)action.sa_flags & ~SA_RESETHAND) | SA_SIGINFO;
    }
    return next_sigaction(SIGTERM, &action, NULL);
}

/* Another library's constructor may call before this one's has run. */
static void find_next(void) {
    if (next_sigaction) return;
    next_signal = dlsym(RTLD_NEXT, "signal");
    next_sigaction = dlsym(RTLD_NEXT, "sigaction");
}

EXPORTED int sigaction(int number, const struct sigaction *wanted, struct sigaction *before) {
    struct sigaction was;
    find_next();
    if (number != SIGTERM && number != MARKER) return next_sigaction(number, wanted, before);
    if (next_sigaction(number, NULL, &was)) return -1;
    if (was.sa_sigaction == in_place_of_default) was = (struct sigaction){.sa_handler = SIG_DFL};
    if (was.sa_sigaction == in_place_of_handler) was.sa_sigaction = own_handler, was.sa_flags = own_flags;
    if (wanted && (number == SIGTERM && owner == getpid() ? set_term(wanted) : next_sigaction(number, wanted, NULL))) return -1;
    if (before) *before = was;
    return 0;
}

EXPORTED sighandler_t signal(int number, sighandler_t handler) {
    struct sigaction was;
    find_next();
    if ((number != SIGTERM && number != MARKER) || handler == SIG_ERR) return next_signal(number, handler);
    return sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, &was) ? SIG_ERR : was.sa_handler;
}

EXPORTED int sigwait(const sigset_t *awaited, int *number) {
    siginfo_t info;
    for (;;) {
        if (sigwaitinfo(awaited, &info) < 0) {
            if (errno != EINTR) return errno;
        } else if (!is_slurms(&info)) {
            *number = info.si_signo;
            return 0;
        }
    }
}

static void take_ownership(void) { owner = getpid(); }

__attribute__((constructor)) static void begin(void) {
    struct sigaction now;
    const char *sender = getenv(SENDER);
    find_next();
    if (!sender) return;
    slurmstepd = atoi(sender);
    take_ownership();
    pthread_atfork(NULL, NULL, take_ownership);
    if (!next_sigaction(SIGTERM, NULL, &now)) set_term(&now);
}
