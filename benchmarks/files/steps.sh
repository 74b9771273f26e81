#!/bin/bash
#SBATCH --output=../steps.log
# The arguments are the command of each step.
start=$EPOCHREALTIME
for _ in {1..50}; do srun "$@" || exit; done
echo "steps from $start to $EPOCHREALTIME"
