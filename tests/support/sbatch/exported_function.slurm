#!/bin/bash
#SBATCH --ntasks=3 --nodes=2 --cpus-per-task=2
#SBATCH --mincpus=4   # or the free CPUs decide which node gets two tasks
train() { python dump.py "$1" "$SLURM_LOCALID" "$MULTI"; }
export -f train
export MULTI=$'two\nlines, "quoted" $(not run) é'
srun --cpus-per-task=2 bash -c 'train shard-$SLURM_PROCID'
