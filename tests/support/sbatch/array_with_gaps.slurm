#!/bin/bash
#SBATCH -a 5,7-9:3
python dump.py "$SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT"
