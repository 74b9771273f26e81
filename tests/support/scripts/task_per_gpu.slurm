#!/bin/bash
#SBATCH -J per-gpu -N2
#SBATCH --tasks-per-node 2   # a task a GPU
#SBATCH --gres=gpu:2
#SBATCH -t 5
set -e

MICRO=4
STAGE=2
OUT=results/$SLURM_JOB_NAME
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_PORT=$[RANDOM%1000+21000]
export WORLD_SIZE=$SLURM_NTASKS
export T_ALSO="WORLD_SIZE SLURM_PROCID SLURM_LOCALID" T_EMPTY=

settings=zero.$SLURM_JOB_ID.json
cat <<JSON > $settings
{
  "train_batch_size": $((MICRO * WORLD_SIZE)),
  "zero_optimization": {"stage": $STAGE, "bucket": 2e8},
  "note": "costs \$5"
}
JSON
export T_SETTINGS=$settings

OPTIMIZER="
    --lr 1e-4 \
    --betas 0.90 0.95
"
export CMD="dump.py $OPTIMIZER --num_nodes 2 --devices 2 --out $OUT --job <$SLURM_JOB_ID> --at <$MASTER_ADDR>"
srun -l bash -c 'python $CMD --local $SLURM_LOCALID --node $SLURM_NODEID'
