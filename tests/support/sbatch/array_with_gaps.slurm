#!/bin/bash
#SBATCH -a 5-9:2
python dump.py "$SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT"
