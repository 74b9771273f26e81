#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=1
MASTER=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export LAUNCHER="python -u dump.py --master $MASTER"
export CMD=" \
    --name 'two words' \
    --rank \$SLURM_PROCID \
    "
srun -N1 -n1 --relative=1 bash -c '$LAUNCHER --node $SLURM_PROCID $CMD'
srun --jobid "$SLURM_JOBID" bash -c "$LAUNCHER $CMD" 2>&1 | tee -a train.log

srun bash -c 'trap "python dump.py saved; exit" USR1; touch "up$SLURM_PROCID"; while :; do sleep 0.1; done' &
until [[ -e up0 && -e up1 ]]; do sleep 0.1; done
kill -USR1 $!
wait $!
python dump.py status "$?"
