#!/bin/bash
#SBATCH -a 1,3-5:3%1
#SBATCH --job-name=grid
RATES=(unused 1e-3 unused 3e-4)
python dump.py "$SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT"
srun python dump.py "${RATES[$SLURM_ARRAY_TASK_ID]}" "$(sed -n "${SLURM_ARRAY_TASK_ID}p" seeds.txt)"
