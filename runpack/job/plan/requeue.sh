#!/bin/bash
# What follows the save signal, and the loss of a node.
# shellcheck disable=SC2034,SC2154,SC2317,SC2329

on_time_warning() {
    eval "${runpack_variables:+local $runpack_variables}"
    if is_repeating; then
        say "the time limit is near, and the program is not told: its last two attempts did the same, so it may be finishing"
    elif [[ -n $requeue_limit ]]; then
        say "the time limit is near: telling the program to save"
        date +%s >"$attempt/warn" || note_loss
        mv "$attempt/warn" "$attempt/signals" || true
    fi
}

# Whether the last two attempts exited with 0 after the signal, and had printed and saved the same. Either the program
# finishes each time or it gets nowhere, and only an attempt without the signal tells which.
is_repeating() {
    local number=${attempt##*-}
    cmp -s "${attempt%-*}-$((number - 1))/progress" "${attempt%-*}-$((number - 2))/progress"
}

note_progress() {
    local sums
    [[ -e $attempt/reports/$1.printed && -e $attempt/signals/warn && -z ${has_finished_a_step:-} ]] || return 0
    sums=$(find_written "$1" -size -65536k -exec cksum {} + -o -printf '%T@\n') || [[ $? != 124 ]] || return 0
    { head -c 100 "$attempt/reports/$1.printed" && sort <<<"$sums"; } | cksum >"$attempt/progress" || true
}

# Whether the step $1, whose tasks gave the exit code $2, ended early to be requeued.
# The agents report `stopped` unless they know that it did not, or are killed.
was_stopped() {
    local reports=$attempt/reports
    [[ ! -e $reports/$1.finished ]] || return 1
    [[ -e $reports/$1.stopped || -e $reports/requeue || (-e $reports/warned && -n $terminated && $2 != 0) ]]
}

requeue_stopped() {
    [[ ! -e $attempt/reports/$1.failure ]] || say "warning: a rank crashed after the signal, and may not have saved"
    [[ -e $attempt/signals/warn || ! -e $attempt/reports/warned ]] || requeue preempted
    [[ ${terminated:-timeout} == timeout && ! -e $attempt/signals/stop ]] || requeue timeout
    if gets_further "$1"; then
        note_progress "$1"
        requeue timeout
    fi
    say "not requeued: the program did not save on the signal, and another attempt would start it over"
    outcome=not_saved
    exit 124
}

# Whether another attempt can get further than this one. A program with a handler is taken at its word.
gets_further() {
    local reports=$attempt/reports written status=0
    [[ ! -e $reports/requeue && -z ${has_finished_a_step:-} ]] || return 0
    [[ ! -e $reports/$1.handled || -e $reports/$1.killed ]] || return 0
    [[ ! -e $reports/$1.started-over ]] || return 1
    written=$(find_written "$1" ! -regex '.*(\.(csv|tsv|jsonl|png|pdf)|/(hparams\.yaml|args\.json|config\.[^/]*))' \
        -print -quit) || status=$?
    [[ -n $written || $status == 124 ]] # too much to look through is no reason to stop
}

# Applies find's expression to the files that the step $1 wrote, less logs and caches.
find_written() {
    local path places=("${writable[@]}")
    while IFS= read -r -d '' path; do
        [[ $path != /* ]] || places+=("$path")
    done < <(cat "$attempt/reports/$1".*.saved 2>/dev/null | sort -zu | head -z -n 1000)
    timeout 5 find "${places[@]}" \
        \( -name __pycache__ -o -name .git -o -name .cache -o -name .hydra -o -name wandb \) -prune -o \
        -type f -newer "$attempt/$1.started" -regextype posix-extended ! -regex '.*\.(log|out|err|tfevents\.[^/]*)' \
        \( "${@:2}" \) 2>/dev/null
}

# Only if no rank failed by itself, and some node no longer answers.
lost_a_node() {
    can_requeue && [[ -z $terminated ]] || return 1
    [[ ! -e $attempt/reports/$1.failed-by-itself ]] && ! try_each_node true
}

may_requeue() { can_requeue && [[ -n $requeue_limit ]] && (($(restart_count) < requeue_limit)); }

requeue() {
    local ending=${terminated:-$(why_ended)} pause
    outcome=${ending:-$1}
    [[ $outcome != unknown ]] || outcome=$1
    if [[ $outcome != cancelled && $outcome != requeued ]] && may_requeue; then
        say "requeueing ($outcome), $(($(restart_count) + 1)) of at most $requeue_limit times"
        touch "$attempt/signals/stop"
        trap '' TERM
        for pause in 2 5 10 20 0; do # the controller may be down for a moment
            if requeue_job; then outcome=requeued && break; fi
            sleep "$pause"
        done
    fi
    exit 143
}
