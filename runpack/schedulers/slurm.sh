#!/bin/bash
# What a job script needs of Slurm, in a batch job and in an allocation alike.
# shellcheck disable=SC2154

job_number() { echo "${runpack_number:-${SLURM_JOB_ID:-$$}}"; }
job_nodes() { echo "${SLURM_JOB_NODELIST:-$HOSTNAME}"; }
restart_count() { echo "${SLURM_RESTART_COUNT:-0}"; }

# The names of $2 of the job's nodes, from number $1 on.
nodes_from() {
    local names IFS=,
    mapfile -t names < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
    echo "${names[*]:$1:$2}"
}

why_ended() {
    local facts
    facts=$(timeout 10 scontrol ${other_cluster:+"--clusters=$other_cluster"} --oneliner show job "$SLURM_JOB_ID" 2>/dev/null) || { echo unknown; return 0; }
    case $facts in
    *" JobState=RUNNING "*) ;;
    *" Reason=TimeLimit "* | *" JobState=TIMEOUT "*) echo timeout ;;
    *" Restarts=$((${runpack_restarts:-${SLURM_RESTART_COUNT:-0}} + 1)) "*) echo requeued ;;
    *" PreemptTime="[0-9]* | *" JobState=PREEMPTED "*) echo preempted ;;
    *" Reason=NodeDown "* | *" JobState=NODE_FAIL "*) echo node_lost ;;
    *) echo cancelled ;;
    esac
}

# Given memory by the CPU, Slurm 22.05 refuses even an overlapping step while another holds that memory.
srun_beside=(env -u SLURM_MEM_PER_CPU srun --overlap --ntasks-per-node=1)

on_each_node() { "${srun_beside[@]}" --nodes="$nodes" --ntasks="$nodes" "$@" </dev/null; }
try_each_node() { timeout -k 2 20 "${srun_beside[@]}" --quiet --nodes="$nodes" --ntasks="$nodes" "$@" </dev/null; }
