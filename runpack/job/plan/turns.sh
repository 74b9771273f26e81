#!/bin/bash
# Lets a task of the array run one point after another. It claims the next and has itself requeued, so each point gets
# an allocation and a time limit of its own, and the queue never holds one job more. runs/turns.py describes the files.
# shellcheck disable=SC2034,SC2154,SC2317,SC2329

# Sets `index` to the point that is due. $1 names the submission, $2 is the number of its tasks, and $3 is `yes` if a
# point may start again after Slurm has requeued it.
begin_turn() {
    local since
    runpack_sweep=$run runpack_turns=$run/.runpack/turns/$1 runpack_width=$2
    runpack_task=$SLURM_ARRAY_TASK_ID runpack_restarts=${SLURM_RESTART_COUNT:-0} runpack_is_passed=''
    mapfile -t runpack_points <"$runpack_turns/points" || exit 1
    runpack_place=$runpack_task
    [[ ! -e $runpack_turns/task-$runpack_task ]] || runpack_place=$(<"$runpack_turns/task-$runpack_task")
    while true; do
        runpack_turn=$runpack_turns/${runpack_points[runpack_place]}
        if mkdir "$runpack_turn.begun" 2>/dev/null; then echo "$runpack_restarts" >"$runpack_turn.begun/restarts" && break; fi
        [[ -d $runpack_turn.begun ]] || exit 1
        [[ $3 != yes || -e $runpack_turn.passed || -e $runpack_turn.cancelled ]] || break
        [[ -e $runpack_turn.passed ]] || pass_turn 1
        claim_turn || exit "$(turns_status)"
    done
    index=${runpack_points[runpack_place]}
    since=$(cat "$runpack_turn.begun/restarts")

    # Programs choose their work by the task's number, and name their files after the job's.
    export SLURM_ARRAY_TASK_{ID="$index",MIN=0,MAX=$((points - 1)),COUNT="$points"}
    export SLURM_RESTART_COUNT=$((runpack_restarts - ${since:-0}))
    ((SLURM_RESTART_COUNT > 0)) || unset SLURM_RESTART_COUNT
    printf -v runpack_number '%d%04d' "$SLURM_JOB_ID" "$index"
    trap 'end_turn $?; exit "$(turns_status)"' EXIT # until the point sets its own
}

tell_point() { echo "$(date +%s) $2 ${runpack_turns##*/}${3:+ $3}" >>"$runpack_sweep/points/$1/.runpack/events"; }

# What the task exits with, so that a job which waits for the array's success waits for that of all points.
turns_status() { if [[ -e $runpack_turns/failed ]]; then echo 1; else echo 0; fi; }

# The task has done with its point, whose exit code is $1.
pass_turn() {
    [[ $1 == 0 ]] || touch "$runpack_turns/failed"
    touch "$runpack_turn.passed"
    tell_point "${runpack_turn##*/}" passed
}

# Fails if no point is left. All before the task's own have been claimed.
claim_turn() {
    local place turn note=$runpack_turns/task-$runpack_task
    for ((place = runpack_place < runpack_width ? runpack_width : runpack_place + 1; place < ${#runpack_points[@]}; place++)); do
        turn=$runpack_turns/${runpack_points[place]}
        [[ ! -e $turn.claimed && ! -e $turn.cancelled ]] || continue
        if ! mkdir "$turn.claimed" 2>/dev/null; then
            [[ -d $turn.claimed ]] && continue
        elif echo "$place" >"$note.new" && mv "$note.new" "$note"; then
            runpack_place=$place
            tell_point "${runpack_points[place]}" claimed "${SLURM_ARRAY_JOB_ID}_$runpack_task"
            return 0
        fi
        touch "$runpack_turns/failed"
        exit 1 # the disk is full, and would be for the next point too
    done
    return 1
}

# Follows the end of a point, whose exit code is $1. A task that Slurm has requeued decides when it starts again.
end_turn() {
    local ending pause
    [[ -z $runpack_is_passed && ${outcome:-} != requeued ]] || return 0
    ending=$(why_ended)
    [[ $ending != requeued || $1 == 0 ]] || return 0
    runpack_is_passed=yes
    pass_turn "$1"
    [[ $ending != cancelled ]] && claim_turn || return 0
    for pause in 0 0 2 5 10 20 30 60; do # the controller may be down for a moment
        sleep "$pause"
        case $ending in
        requeued | cancelled) return 0 ;;
        '' | unknown) scontrol requeue Incomplete "$SLURM_ARRAY_JOB_ID"_"$runpack_task" ;; # never after a scancel
        *) scontrol requeue "$SLURM_ARRAY_JOB_ID"_"$runpack_task" ;;
        esac && [[ -n $ending && $ending != unknown ]] && return 0
        ending=$(why_ended)
    done
    say "Slurm did not requeue this job, so the sweep goes on with one job less"
    touch "$runpack_turns/failed"
}
