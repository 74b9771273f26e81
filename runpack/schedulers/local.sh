#!/bin/bash
# What a job script has in place of Slurm on one machine.
# shellcheck disable=SC2154

job_id() { echo local; }
job_number() { echo $$; }
job_nodes() { echo "$HOSTNAME"; }
restart_count() { echo 0; }
why_ended() { :; }
on_each_node() { "$@" </dev/null; }
has_other_nodes() { false; }
can_requeue() { false; }

# Stands in for srun.
spawn() {
    local node local_task pid pids=() status=0
    for ((node = 0; node < shape[0]; node++)); do
        for ((local_task = 0; local_task < shape[1]; local_task++)); do
            RUNPACK_NODE=$node RUNPACK_LOCAL_TASK=$local_task run_or_stop_all "$@" <&0 & # or it gets none
            pids+=($!)
        done
    done
    for pid in "${pids[@]}"; do wait "$pid" || status=$?; done
    return "$status"
}

run_or_stop_all() { "$@" || { set -- $?; touch "$attempt/signals/stop"; return "$1"; }; }
