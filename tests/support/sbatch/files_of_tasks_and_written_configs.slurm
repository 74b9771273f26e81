#!/bin/bash
#SBATCH -N 2
#SBATCH --ntasks-per-node=2
#SBATCH --gres=gpu:2   # for each node
mkdir -p logs
srun --output=logs/task-%2t.txt --error=logs/%N.err bash -c 'echo "out $SLURM_PROCID"; echo err >&2'
srun --ntasks=2 --ntasks-per-node=1 --label -o logs/step-%s.txt printenv SLURM_NODEID
grep -r . logs | sort >found.yaml
python dump.py found.yaml

set -x -e
STAGE=$((1 + 1))
cat <<EOT >ds_config.json
{"stage": $STAGE, "world": $SLURM_NTASKS, "literal": "\$HOME"}
EOT
cd "$SLURM_SUBMIT_DIR" || exit
sed -i "s/nodes: .*/nodes: $SLURM_NNODES/" conf/train.yaml
srun --ntasks=2 --ntasks-per-node=1 python dump.py --deepspeed ds_config.json conf/train.yaml
