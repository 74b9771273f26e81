#!/bin/bash
#SBATCH -N 2
#SBATCH --ntasks-per-node=2
#SBATCH --gres=gpu:2   # for each node
set -x -e
STAGE=$((1 + 1))
cat <<EOT >ds_config.json
{"stage": $STAGE, "world": $SLURM_NTASKS, "literal": "\$HOME"}
EOT
cd "$SLURM_SUBMIT_DIR" || exit
sed -i "s/nodes: .*/nodes: $SLURM_NNODES/" conf/train.yaml
srun python dump.py --deepspeed ds_config.json conf/train.yaml
