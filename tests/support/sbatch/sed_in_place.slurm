#!/bin/bash
#SBATCH --nodes=2
cd "$SLURM_SUBMIT_DIR" || exit
sed -i "s/nodes: .*/nodes: $SLURM_NNODES/" conf/train.yaml
srun python dump.py conf/train.yaml
