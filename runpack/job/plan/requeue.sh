#!/bin/bash
# What follows the save signal, and the loss of a node.
# shellcheck disable=SC2034,SC2154,SC2317,SC2329

on_time_warning() {
    eval "${runpack_variables:+local $runpack_variables}"
    if [[ -n $requeue_limit ]]; then
        say "the time limit is near: telling the program to save"
        date +%s >"$attempt/warn" || note_loss
        mv "$attempt/warn" "$attempt/signals" || true
    fi
}

# Whether the step ended early to be requeued. The agents report `stopped` unless they know that it did not.
was_stopped() {
    local reports=$attempt/reports
    [[ ! -e $reports/$1.finished ]] || return 1
    [[ -e $reports/$1.stopped || -e $reports/requeue || (-e $reports/warned && -n $terminated) ]]
}

requeue_stopped() {
    [[ ! -e $attempt/reports/$1.failure ]] || say "warning: a rank crashed after the signal, and may not have saved"
    [[ -e $attempt/signals/warn || ! -e $attempt/reports/warned ]] || requeue preempted
    [[ ${terminated:-timeout} == timeout && ! -e $attempt/signals/stop ]] || requeue timeout
    if gets_further "$1"; then requeue timeout; fi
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
    written=$(timeout 5 find "${writable[@]}" \
        \( -name __pycache__ -o -name .git -o -name .cache -o -name .hydra -o -name wandb \) -prune -o \
        -type f -newer "$attempt/$1.started" -regextype posix-extended \
        ! -regex '.*(\.(log|out|err|csv|tsv|jsonl|png|pdf)|\.tfevents\.[^/]*|/(hparams\.yaml|args\.json|config\.[^/]*))' \
        -print -quit 2>/dev/null) || status=$?
    [[ -n $written || $status == 124 ]] # too much to look through is no reason to stop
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
