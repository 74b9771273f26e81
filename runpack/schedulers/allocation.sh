#!/bin/bash
# What is particular to a run inside an allocation, whose shell may be on a login node.
# shellcheck disable=SC2034

other_cluster=${SLURM_WORKING_CLUSTER%%:*}

job_id() { echo "${SLURM_JOB_ID:-local}"; }
has_other_nodes() { true; }
can_requeue() { false; }
