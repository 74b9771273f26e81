#!/bin/bash
# Steps that run in the background, beside those after them. `steps` does not list them.
# Only a job that has one gets this file, so other files call it only if background_names is set.
# shellcheck disable=SC2034,SC2154,SC2317,SC2329

background_names=() background_pids=()

# Starts the step $1 and waits until it is ready, unless the steps from $2 on have all finished.
start_step() {
    local name=$1 next=$2 began=$SECONDS
    shift 2
    if ! has_work_from "$next"; then
        say "step $name is not needed: the steps after it have finished before"
        return
    fi
    leave_if_told
    record step "$name"
    say "step $name, in the background. Its log: logs/step-$name.log"
    keep_running "$name" "$@" </dev/null &
    background_names+=("$name") background_pids+=($!)
    until has_report "$name.ready"; do
        if [[ -e $attempt/$name.ended ]]; then leave_if_told && requeue preempted; fi
        leave_if_told
        [[ -e $attempt/reports/all-written ]] || exit 1 # that report may be what was lost
        if ((SECONDS - began < 10)); then sleep 0.1; else sleep 1; fi || true
    done
    say "step $name is ready"
}

has_work_from() {
    local step is_later=''
    for step in "${steps[@]}"; do
        [[ $step != "$1" ]] || is_later=yes
        [[ -z $is_later || -e $run/.runpack/finished/$step ]] || return 0
    done
    return 1
}

requeue_if_node_lost() {
    local name
    name=$(lost_step)
    if [[ -n $name && -n $requeue_limit ]] && lost_a_node "$name"; then requeue node_lost; fi
}

# Listing the folder, unlike a look at the file, gets past NFS's cache.
has_report() { [[ $'\n'$(ls "$attempt/reports")$'\n' == *$'\n'"$1"$'\n'* ]]; }

# The output stays out of the job's log, where a talkative server would hide a stall.
keep_running() {
    local name=$1 status
    shift
    set +e
    trap : TERM INT HUP USR1
    "$@" task "$name" 2>&1 | {
        trap '' TERM INT HUP USR1
        until cat 2>/dev/null >>"$run/logs/step-$name.log"; do note_loss && sleep 0.01; done
    }
    status=${PIPESTATUS[0]}
    if [[ ! -e $attempt/signals/$name.end && ! -e $attempt/signals/stall ]] && ! has_report "$name.terminated"; then
        [[ -e $attempt/signals/stop && $status == 0 ]] || echo "$status" >"$attempt/$name.lost"
        touch "$attempt/signals/stop"
    fi
    touch "$attempt/$name.ended"
}

# Prints the first background step that has ended unasked, if any has.
lost_step() {
    local name first='' first_sign='' sign
    for name in ${background_names[@]+"${background_names[@]}"}; do
        sign=$attempt/reports/$name.failure
        has_report "$name.failure" || sign=$attempt/$name.lost
        [[ -e $sign ]] || continue
        if [[ -z $first || $sign -ot $first_sign ]]; then first=$name first_sign=$sign; fi
    done
    echo "$first"
}

# Stops them, the last first, since it may use those before it. The agents send TERM, and KILL 10 s later.
stop_background() {
    local index name deadline patience=60
    # Slurm's KILL is near, and the job's last event must come before it.
    if can_requeue && [[ -n $terminated || $outcome == requeued ]]; then patience=3; fi
    deadline=$((SECONDS + patience))
    for ((index = ${#background_pids[@]} - 1; index >= 0; index--)); do
        name=${background_names[index]}
        [[ ! -e $attempt/signals/$name.end ]] || continue
        touch "$attempt/signals/$name.end" || note_loss
        ((patience == 3)) || deadline=$((SECONDS + patience))
        while kill -0 "${background_pids[index]}" 2>/dev/null && ((SECONDS < deadline)); do sleep 0.05 || true; done
        [[ -e $attempt/$name.ended ]] || running_step=${background_pids[index]}
    done
}

# Before the step $1 counts as finished: what it made without a step that it relies on cannot be trusted.
check_background() {
    local name
    [[ $1 != "${steps[-1]}" ]] || stop_background
    [[ -z $(lost_step) ]] || exit 1
    for name in "${background_names[@]}"; do
        if has_report "$name.terminated" && [[ -e $attempt/$name.ended && ! -e $attempt/signals/$name.end ]]; then
            requeue preempted
        fi
        stop_if_missed "$name"
    done
}

# As the job ends with the code $1. If a background step failed first, it fails with that one's code.
end_background() {
    local name code='' reports=$attempt/reports step=${last_step:-}
    stop_background
    name=$(lost_step)
    [[ -n $name && $1 != 0 && -z $outcome$terminated ]] || return 0
    read -r code 2>/dev/null <"$reports/$name.exit-code"
    [[ -n $code ]] || read -r code 2>/dev/null <"$attempt/$name.lost"
    [[ $code =~ ^[1-9][0-9]{0,2}$ ]] || code=1
    tail -n 8 "$run/logs/step-$name.log" 2>/dev/null | tail -c 2000 >&2
    say "the background step $name has failed; above is the end of logs/step-$name.log"
    if [[ -e $reports/$step.failed-by-itself ]]; then
        [[ -e $reports/$name.failed-by-itself && ! $reports/$step.failure -ot $reports/$name.failure ]] || return 0
    fi
    record step "$name" # the last step in the events is the one whose failure is shown
    return "$code"
}
