#!/bin/bash
# What is particular to a job that sbatch has queued.
# shellcheck disable=SC2154,SC2034

other_cluster=

job_id() {
    if [[ -n ${SLURM_ARRAY_JOB_ID:-} ]]; then
        echo "${SLURM_ARRAY_JOB_ID}_${runpack_task:-$SLURM_ARRAY_TASK_ID}"
    else
        echo "${SLURM_JOB_ID:-local}"
    fi
}

has_other_nodes() { ((nodes > 1)); }
can_requeue() { true; }
requeue_job() { scontrol requeue "$job"; }
