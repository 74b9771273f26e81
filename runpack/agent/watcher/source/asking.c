/* Puts a question to the agent and waits for the answer. Without an agent, every call goes on as it would have. */
#include "watcher.h"

#include <linux/futex.h>
#include <time.h>

enum { STAGE = 0xff, SECONDS_OF_SILENCE = 15, SECONDS_AT_MOST = 1800 };

struct patience {
    time_t looked;
    int waited, silence; /* in seconds, less any for which the whole job was suspended */
    uint32_t heartbeat;
};

static time_t now(void) {
    struct timespec moment = {0};
    syscall(SYS_clock_gettime, (long)CLOCK_MONOTONIC, &moment);
    return moment.tv_sec;
}

static bool is_agent_there(void) { return table->heartbeat && table->heartbeat != table->last_heartbeat; }

/* Waits a little for a slot to leave `state`. False when it is time to give up. */
static bool await(struct slot *slot, uint32_t state, long nanoseconds, struct patience *patience) {
    syscall(SYS_futex, &slot->state, (long)FUTEX_WAIT, (long)state, &(struct timespec){0, nanoseconds});
    time_t moment = now();
    if (moment != patience->looked) {
        uint32_t heartbeat = table->heartbeat;
        bool has_gone = syscall(SYS_kill, (long)table->agent, 0L) && errno == ESRCH; /* or is in another namespace */
        int silence = heartbeat == patience->heartbeat ? patience->silence + 1 : 0;
        *patience = (struct patience){moment, patience->waited + 1, silence, heartbeat};
        if (silence > (has_gone ? 1 : SECONDS_OF_SILENCE))
            table->last_heartbeat = heartbeat; /* spares every later question the wait */
    }
    return is_agent_there() && patience->waited < SECONDS_AT_MOST;
}

static struct slot *claim(uint32_t *ticket, struct patience *patience) {
    do {
        for (struct slot *slot = table->slots; slot < table->slots + SLOTS; slot++) {
            uint32_t state = slot->state;
            *ticket = (state | STAGE) + 1;
            if ((state & STAGE) == FREE && atomic_compare_exchange_strong(&slot->state, &state, *ticket | CLAIMED))
                return slot;
        }
    } while (await(table->slots, table->slots->state, 2000000, patience));
    return NULL;
}

enum stage ask(enum topic topic, const struct place *place, const struct place *origin, bool truncates) {
    if (!place->is_known || place->is_cut || (origin && (!origin->is_known || origin->is_cut)) || !is_agent_there())
        return UNANSWERED;
    KEEP_ERRNO;
    struct patience patience = {now(), 0, 0, table->heartbeat};
    uint32_t ticket;
    struct slot *slot = claim(&ticket, &patience);
    if (!slot)
        return UNANSWERED;
    slot->topic = (uint16_t)topic;
    slot->truncates = truncates;
    slot->process = (uint32_t)syscall(SYS_getpid);
    strcpy(slot->path, place->path);
    strcpy(slot->origin, origin ? origin->path : "");
    uint32_t state = ticket | CLAIMED;
    /* The agent takes a slot back from a process that seems to have died. */
    if (!atomic_compare_exchange_strong(&slot->state, &state, ticket | POSTED))
        return UNANSWERED;
    table->doorbell++;
    syscall(SYS_futex, &table->doorbell, (long)FUTEX_WAKE, 1L);
    while ((state = slot->state) == (ticket | POSTED))
        if (!await(slot, state, 500000000, &patience))
            return UNANSWERED;
    bool is_ours = (state & ~STAGE) == ticket && (state & STAGE) != FREE;
    return is_ours && atomic_compare_exchange_strong(&slot->state, &state, ticket) ? state & STAGE : UNANSWERED;
}

/* `topic` is what the call is asked about if its error is one that runpack's own mounts can cause. */
enum stage ask_about_failure(enum topic topic, const struct place *place, const struct place *origin, bool truncates) {
    bool applies = (topic == CANNOT_RENAME && (errno == EXDEV || errno == EBUSY)) ||
                   (topic == CANNOT_REMOVE && (errno == EBUSY || (errno == EROFS && is_borrowed(place)))) ||
                   (topic == CANNOT_MAKE && errno == EEXIST && place->is_known && table->has_settled_removal);
    if (!applies && errno != EROFS)
        return UNANSWERED;
    enum stage answer = ask(applies ? topic : IS_READ_ONLY, place, origin, truncates);
    if (answer == REFUSE)
        refuse();
    return answer;
}
