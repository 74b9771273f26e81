#!/bin/bash
# The part of a job script that is the same for every run. It needs bash 4.2, coreutils, findutils and tar.
#
# main, above, sets: run, store, nodes, requeue_limit, warning_seconds and stall_seconds; after the site's set-up:
# tmp, placeholders, steps, own_folders, own_mounts and writable; and before each step: shape.
# All that the agent needs is in settings.json. It answers with files that hold one fact each.
#
# The scheduler's part defines:
#   job_id, job_number, job_nodes, restart_count   print the id in the queue (or `local`), a number that is this job's
#                                                  alone, its nodes, and how often it has been requeued
#   why_ended                                      prints an outcome, or nothing while the job counts as running
#   on_each_node COMMAND                           runs it once on each node
#   has_other_nodes, can_requeue                   succeed or fail. Where either can succeed, it also defines:
#   try_each_node COMMAND, requeue_job             the first gives up on a node that does not answer
# shellcheck disable=SC2016,SC2034,SC2154,SC2317,SC2329

begin_job() {
    local number=1 name
    exec {runpack_input}<&0 </dev/null # the keyboard is for the program, and not for the site's lines
    mkdir -p "$run"/{.runpack/{finished,staged},logs/ranks,output,home,config}
    while [[ -e $run/.runpack/attempt-$number ]]; do number=$((number + 1)); done
    # Slurm starts a preempted job again even if it finished in its last seconds.
    if [[ -e $run/.runpack/attempt-$((number - 1))/completed-$(job_id) && $(restart_count) != 0 ]]; then exit 0; fi
    attempt=$run/.runpack/attempt-$number
    mkdir -p "$attempt"/{reports,signals}
    : >"$attempt/reports/all-written"

    job=$(job_id)
    tmp='' outcome='' terminated='' runpack_variables=''
    record started "$number" "$job" "$(job_nodes)"
    set_traps
    head -c 16384 /dev/urandom >"$attempt/reserve" # room for the last events
    cp "$run/.runpack/settings.json" "$attempt"

    for name in $(compgen -e); do
        case $name in
        APPTAINERENV_* | SINGULARITYENV_* | APPTAINER_BIND* | SINGULARITY_BIND* | RUNPACK_PRELUDE) unset "$name" ;;
        esac
    done
    RUNPACK_JOB_ID=$(job_number)
    export RUNPACK_JOB_ID
    if [[ -n $requeue_limit ]] && (($(restart_count) > requeue_limit)); then
        say "not started again: the job has been requeued $requeue_limit times"
        exit 1
    fi
}

set_traps() {
    builtin trap 'end_job $?' EXIT
    builtin trap on_terminate TERM INT HUP
    builtin trap 'runpack_early_signal=USR1; on_time_warning' USR1 # a launch script gets it once it has started
    builtin trap runpack_early_signal=USR2 USR2 # also from watch_job, to interrupt a wait
}

# Last, so that a runtime which the site's set-up has loaded wins.
add_to_path() { PATH=$PATH:$1; }

install_image() {
    image=$1
    image=$(site_install | tail -n 1; exit "${PIPESTATUS[0]}")
    [[ -f $image ]] || { say "the site's install_image must print the path of the image"; return 1; }
}

# A program could leave a symlink where a later step expects its output folder, and so mount any host path.
own_output() {
    [[ ! -L $1 ]] || { say "$1 has been replaced by a symlink"; return 1; }
    mkdir -p "$1"
}

need_results() {
    [[ -z $(find -H "$2" ! -type d -print -quit 2>/dev/null) ]] || return 0
    say "--path $1: there are no results in $2"
    outcome=no_results
    exit 1
}

# Has each task make the call after `--`, with the functions before it. That may change `command`, the task's own.
before_each_task() {
    export RUNPACK_PRELUDE=$run/.runpack/prelude-${attempt##*-}.sh
    while [[ $1 != -- ]]; do declare -f "$1" && shift; done >>"$RUNPACK_PRELUDE"
    { printf '%q ' "${@:2}" && echo; } >>"$RUNPACK_PRELUDE"
}

# Packs a task's variables for the agent, then becomes the task's command.
start_task() {
    local name command=("$@")
    unset RUNPACK_COPIES
    # shellcheck disable=SC1090
    [[ ! -f ${RUNPACK_PRELUDE:-} ]] || source "$RUNPACK_PRELUDE"
    RUNPACK_TASK=$(
        {
            printf '%s\0' "RUNPACK_NODE=${RUNPACK_NODE:-$SLURM_NODEID}" "RUNPACK_JOB_ID=$RUNPACK_JOB_ID" \
                "RUNPACK_LOCAL_TASK=${RUNPACK_LOCAL_TASK:-$SLURM_LOCALID}" "RUNPACK_USER=${SLURM_JOB_USER:-${USER:-}}"
            for name in $(compgen -e); do
                case $name in
                SLURM_JWT | SLURM_CONF) ;;
                RUNPACK_SECRET_*) printf '%s\0' "${name#RUNPACK_SECRET_}=${!name}" ;;
                RUNPACK_SECRETS | RUNPACK_STD* | RUNPACK_TMPDIR | RUNPACK_FIRST_IDS | RUNPACK_ATTEMPT | RUNPACK_COPIES | \
                    SRUN_* | SLURM_* | SLURMD_* | PMI_* | PMIX_* | SLINGSHOT_* | CUDA_VISIBLE_DEVICES | \
                    ROCR_VISIBLE_DEVICES | HIP_VISIBLE_DEVICES | GPU_DEVICE_ORDINAL | ZE_AFFINITY_MASK)
                    printf '%s\0' "$name=${!name}"
                    ;;
                esac
            done
        } | base64 -w 0
    )
    export RUNPACK_TASK APPTAINERENV_RUNPACK_TASK=$RUNPACK_TASK SINGULARITYENV_RUNPACK_TASK=$RUNPACK_TASK
    export APPTAINER_QUIET=true SINGULARITY_QUIET=true # no INFO lines; warnings still show
    export SINGULARITY_OCI=false SINGULARITY_NO_OCI=true # whatever the site's `oci mode`
    exec "${command[@]}"
}

# Each task sets up its node, then becomes the container.
prepare_tasks() {
    : >>"$attempt/mount-points"
    task=(bash -c "$(node_functions && declare -f start_task)"'; set_up_node "$1" "$2"; start_task "${@:3}"'
        runpack-task "$tmp" "$attempt/mount-points")
}

# For a runtime whose tasks are in the container from their start, so that the nodes must be set up beforehand.
prepare_nodes() {
    : >>"$attempt/mount-points"
    on_each_node bash -c "$(node_functions)"'; set_up_node "$@"' runpack-node "$tmp" "$attempt/mount-points"
    task=(bash -c "$(declare -f start_task)"'; start_task "$@"' runpack-task)
}

run_step() {
    local name=$1 status=0 watcher='' log relay
    shift
    if ! is_due "$name"; then
        skip_step "$name"
        return
    fi
    leave_if_told
    : >"$attempt/$name.started"
    record step "$name"
    last_step=$name
    [[ $name == main ]] || say "step $name"
    exec {log}> >(relay_log "$name")
    relay=$!
    "$@" task "$name" <&"$runpack_input" {runpack_input}<&- >&"$log" 2>&1 &
    running_step=$!
    exec {log}>&-
    if [[ -n $requeue_limit$stall_seconds ]]; then
        watch_job &
        watcher=$!
    fi
    while kill -0 "$running_step" 2>/dev/null; do
        wait "$running_step" || true
        if [[ -e $attempt/overdue && ! -e $attempt/reports/$name.finished ]] && may_requeue &&
            kill -0 "$running_step" 2>/dev/null && gets_further "$name"; then requeue timeout; fi
    done
    [[ -z $watcher ]] || kill "$watcher" 2>/dev/null || true
    wait "$running_step" || status=$?
    running_step=''
    await_writer "$relay"
    end_step "$name" "$status"
}

run_shell() { RUNPACK_IS_SHELL=yes RUNPACK_NODE=0 RUNPACK_LOCAL_TASK=0 "${@:2}" shell "$1" <&"$runpack_input"; }

end_step() {
    local first_code=''
    if [[ -e $attempt/signals/stall ]]; then
        say "no output for $stall_seconds s: stopped, with each rank's stack in its log"
        outcome=stalled
        exit 124
    fi
    stop_if_purged
    stop_if_missed "$1"
    if was_stopped "$1" "$2"; then requeue_stopped "$1"; fi
    # In a preemption's grace time, only the tasks get Slurm's TERM.
    if [[ $2 == 0 && -e $attempt/reports/$1.terminated && ! -e $attempt/reports/$1.finished ]]; then requeue preempted; fi
    # After the warning, tasks exit with 0 whatever their programs did.
    if [[ $2 == 0 && ! -e $attempt/signals/stop ]] &&
        [[ ! -e $attempt/reports/warned || ! -e $attempt/reports/$1.failure ]]; then
        has_lost_nothing || exit 1 # its results may be cut short too
        finish_step "$1"
        return
    fi
    if [[ -n $requeue_limit ]] && lost_a_node "$1"; then requeue node_lost; fi
    # srun reports the highest code, which is usually that of a rank it killed.
    read -r first_code 2>/dev/null <"$attempt/reports/$1.exit-code" || true
    [[ $first_code =~ ^[1-9][0-9]{0,2}$ ]] || first_code='' # the program can write there too
    exit "${first_code:-$(($2 ? $2 : 143))}"
}

# Ends a silent job, and has the job requeued when the program asks for it or its time to save is over.
watch_job() {
    local size last_size='' last_change=$SECONDS warned_at=''
    trap - EXIT
    while sleep 1; do
        size=$(stat -c %s "$run/logs/job.log")
        [[ $size == "$last_size" ]] || last_change=$SECONDS
        last_size=$size
        if [[ -n $stall_seconds ]] && ((SECONDS - last_change > stall_seconds)); then
            if has_room; then touch "$attempt/signals/stall"; else last_change=$SECONDS; fi # a full disk is silent too
        fi
        [[ ! -e $attempt/signals/warn ]] || warned_at=${warned_at:-$SECONDS}
        if [[ $'\n'$(ls "$attempt/reports")$'\n' == *$'\nrequeue\n'* ]] ||
            { [[ -n $warned_at ]] && ((SECONDS - warned_at >= warning_seconds * 9 / 10)); }; then
            touch "$attempt/overdue"
            kill -USR2 $$ 2>/dev/null || return # each time, as the job may miss one, or be unable to decide yet
        fi
    done
}

on_terminate() {
    eval "${runpack_variables:+local $runpack_variables}"
    [[ -z $terminated ]] || return 0
    terminated=$(why_ended)
    record terminated "${terminated:=cancelled}"
    # Slurm may kill this shell before its end.
    if [[ -n ${runpack_turns:-} && $terminated == timeout && -z $requeue_limit ]]; then end_turn 124 || true; fi
    if can_requeue && [[ $terminated != cancelled ]]; then touch "$attempt/signals/ending"; fi # Slurm's KILL will come
    # Under requeue, the agents turn Slurm's TERM into a last chance to save.
    if [[ -z $requeue_limit ]] || ! can_requeue; then touch "$attempt/signals/stop"; fi
}

remove_tmp() {
    local left
    left=$(find "$tmp/tmp" "$tmp/var-tmp" -type f -size +0 -printf '%f' -quit 2>/dev/null)
    [[ -z $left ]] || say "warning: the job's /tmp and /var/tmp are private, and are removed with files such as $left"
    if has_other_nodes && [[ $outcome =~ ^(completed|failed|disk_full|not_saved)$ && -n ${task:-} ]]; then
        try_each_node rm -rf "$tmp" 2>/dev/null
    fi
    rm -rf "$tmp"
}

end_job() {
    local code=$1
    builtin trap '' TERM INT HUP USR1 USR2
    set +e
    end_masking
    [[ -z $runpack_variables ]] || leave_site_setup
    [[ -z ${background_names:-} ]] || end_background "$code" || code=$?
    [[ ! -e $attempt/reports/all-written && $code == 0 ]] && code=1
    if ((code == 0)); then
        outcome=completed
    elif [[ -z $outcome ]]; then
        outcome=${terminated:-$(why_ended)}
        # A failure stays a failure when the controller cannot be asked.
        [[ -n $outcome && ($outcome != unknown || -n $terminated) ]] || outcome=failed
    fi
    if [[ $outcome == failed ]] && ! has_lost_nothing; then outcome=disk_full; fi
    rm -f "$attempt/reserve"
    release_points
    leave_work
    [[ $outcome != completed || -z $terminated ]] || touch "$attempt/completed-$job"
    [[ -z $tmp ]] || remove_tmp
    [[ -z ${runpack_site_exit:-} ]] || run_site_exit
    close_register
    record ended "$outcome" "$code"
    [[ -z ${runpack_turns:-} ]] || { end_turn "$code"; code=$(turns_status); }
    exit "$code"
}

main "$@"
