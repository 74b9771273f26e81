#!/bin/bash
#SBATCH -N 2
#SBATCH --ntasks-per-node=2
#SBATCH --gres=gpu:2   # for each node
set -x -e
STAGE=$((1 + 1))
cat <<EOT >ds_config.json
{"stage": $STAGE, "world": $SLURM_NTASKS, "literal": "\$HOME"}
EOT
srun python dump.py --deepspeed ds_config.json
