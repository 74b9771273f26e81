#!/bin/bash
# Which steps an attempt runs. The agents report what each leaves in temporary folders, which no later attempt has.
# shellcheck disable=SC2034,SC2154

# A finished step runs again only if a later step is still to come, and files that it left are gone.
is_due() {
    local step is_later='' gone='' left
    [[ -e $run/.runpack/finished/$1 ]] || return 0
    for left in "$run/.runpack/staged/$1".node*.{private,shm} ''; do [[ ! -e $left ]] || break; done
    [[ -z $left ]] || gone="what it left in a temporary folder is gone"
    [[ ! -s $run/.runpack/made/$1 ]] || read -r -d '' _ < <(still_there "$1") || gone="its results are gone"
    [[ -n $gone ]] || return 1
    for step in "${steps[@]}"; do
        if [[ -n $is_later && ! -e $run/.runpack/finished/$step ]]; then
            say "step $1 runs again, since $gone"
            return 0
        fi
        [[ $step != "$1" ]] || is_later=yes
    done
    return 1
}

# Those of the files that a step made in output/ that still exist.
still_there() {
    local name
    while IFS= read -r -d '' name; do
        [[ ! -e $run/output/$name ]] || printf '%s\0' "$name"
    done <"$run/.runpack/made/$1"
}

# What a later step removed is not missed by the next attempt.
forget_used_up() {
    local list
    for list in "$run/.runpack/made"/*; do
        [[ ! -s $list ]] || { still_there "${list##*/}" >"$attempt/made" && mv "$attempt/made" "$list"; }
    done
}

# Before a step starts.
leave_if_told() {
    [[ ! -e $attempt/signals/warn ]] || requeue timeout
    if [[ -e $attempt/signals/stop ]]; then
        [[ -z ${background_names:-} ]] || requeue_if_node_lost
        exit 143
    fi
    [[ -z $terminated ]] || requeue preempted
}

# The next step's agents make the empty files and folders that this one had left.
skip_step() {
    local report node
    say "step $1 has finished before"
    for report in "$run/.runpack/staged/$1".node*.empty; do
        node=${report%.*}
        [[ ! -f $report ]] || cp -P --remove-destination "$report" "$attempt/${node##*.}.empty"
    done
}

finish_step() {
    local report node step
    [[ -z ${background_names:-} ]] || check_background "$1"
    for report in "$attempt/reports/$1".node*.{cleared,private,shm,empty}; do
        [[ -f $report ]] || continue
        node=${report%.*} && node=${node##*.}
        rm -f "$attempt/$node.empty"
        mv "$report" "$run/.runpack/staged"
        [[ $report == *.cleared ]] || continue
        for step in "${steps[@]}"; do # what they left has been used up
            rm -f "$run/.runpack/staged/$step.$node.private"
            [[ $step != "$1" ]] || break
        done
    done
    if [[ $1 != "${steps[-1]}" ]]; then # a sample tells whether a purge took them all
        mkdir -p "$run/.runpack/made"
        { find "$run/output" -type f -cnewer "$attempt/$1.started" -printf '%P\0' 2>/dev/null || true; } |
            head -z -n 1000 >"$run/.runpack/made/$1"
    fi
    [[ -e $run/.runpack/finished/$1 ]] || has_finished_a_step=yes
    : >"$run/.runpack/finished/$1"
}
