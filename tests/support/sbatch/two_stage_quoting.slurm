#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=1
MASTER=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export LAUNCHER="python -u dump.py --master $MASTER"
export CMD=" \
    --name 'two words' \
    --rank \$SLURM_PROCID \
    "
srun bash -c '$LAUNCHER --node $SLURM_PROCID $CMD'
srun --jobid "$SLURM_JOBID" bash -c "$LAUNCHER $CMD" 2>&1 | tee -a train.log
