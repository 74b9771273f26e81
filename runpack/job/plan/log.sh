#!/bin/bash
# Writes the job's events and its log, and notes what could not be written.
# shellcheck disable=SC2154

# runpack learns a job's state from these events, so it needs no accounting database.
record() {
    local line
    printf -v line '%(%s)T %s' -1 "$*"
    printf '%s\n' "$line" >>"$run/.runpack/events" && return 0 # in a trap, a bare return gives the signal's code
    note_loss
    rm -f "$attempt/reserve"
    printf ' ?\n%s\n' "$line" >>"$run/.runpack/events" || true # the ? spoils what a part of the line would say
}

say() { printf 'runpack: %s\n' "$*" >&2 || note_loss; }

# Something could not be written. A rename needs no room, and is still there to see when the disk has some again.
note_loss() {
    mv "$attempt/reports/all-written" "$attempt/reports/not-written" 2>/dev/null ||
        rm -f "$attempt/reports/all-written"
}

has_room() {
    local status=0
    head -c 4096 /dev/urandom >"$attempt/probe" 2>/dev/null || status=1
    rm -f "$attempt/probe"
    return "$status"
}

has_lost_nothing() {
    has_room || note_loss
    [[ -e $attempt/reports/all-written ]]
}

# srun says nothing when it cannot write its output, so this does the writing, and goes on once there is room.
relay_log() {
    trap '' TERM INT HUP USR1
    if [[ $1 == main ]]; then
        until cat 2>/dev/null; do note_loss && sleep 0.01; done
    else
        { tee -a "$run/logs/step-$1.log" 2>/dev/null || note_loss; } | relay_log main
    fi
}

begin_masking() {
    [[ -n ${!RUNPACK_SECRET_*} ]] || return 0
    exec {runpack_log}>&1 > >(mask_secrets) 2>&1
    runpack_masker=$!
}

mask_secrets() {
    local name line part parts=()
    trap '' TERM INT HUP USR1
    for name in "${!RUNPACK_SECRET_@}"; do
        while IFS= read -r part; do ((${#part} < 4)) || parts+=("$part"); done <<<"${!name}"
    done
    while IFS= read -r line || [[ -n $line ]]; do
        for part in "${parts[@]}"; do line=${line//"$part"/***}; done
        printf '%s\n' "$line"
    done
}

end_masking() {
    [[ -n ${runpack_masker:-} ]] || return 0
    exec >&"$runpack_log" 2>&1 {runpack_log}>&-
    await_writer "$runpack_masker"
    runpack_masker=''
}

# Not for ever, as a stray process may hold its pipe open.
await_writer() {
    local tries
    for ((tries = 0; tries < 500; tries++)); do
        kill -0 "$1" 2>/dev/null || break
        sleep 0.01
    done
}
