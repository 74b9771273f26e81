#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=2
mkdir -p logs
srun --output=logs/task-%2t.txt --error=logs/%N.err bash -c 'echo "out $SLURM_PROCID"; echo err >&2'
srun --ntasks=2 --ntasks-per-node=1 --label -o logs/step-%s.txt printenv SLURM_NODEID
grep -r . logs | sort >found.yaml
python dump.py found.yaml
