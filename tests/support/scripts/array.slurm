#!/bin/bash
#SBATCH --array=0-4:2%2
RATES=(1e-3 unused 3e-4 unused 1e-4)
LR=${RATES[$SLURM_ARRAY_TASK_ID]}
config=run-$SLURM_JOB_ID.json
echo "{\"lr\": $LR}" > "$config"
python dump.py --fold $SLURM_ARRAY_TASK_ID --seed=$((100 + SLURM_ARRAY_TASK_ID)) --config "$config"
