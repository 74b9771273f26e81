#!/bin/bash
#SBATCH --array=1-2%1
#SBATCH --job-name=grid
RATES=(unused 1e-3 3e-4)
srun python dump.py "${RATES[$SLURM_ARRAY_TASK_ID]}" "$(sed -n "${SLURM_ARRAY_TASK_ID}p" seeds.txt)"
