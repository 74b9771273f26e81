#!/bin/sh
# Gives each job a folder on the node's own disk. Slurm reads the exports from standard output.
folder=/run/scratch/job-$SLURM_JOB_ID
/bin/mkdir -p "$folder"
echo "export TMPDIR=$folder"
echo "export SLURM_TMPDIR=$folder"
