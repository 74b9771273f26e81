#!/bin/bash
#SBATCH --nodes=2
last=$(srun -N1 -n1 --relative=1 uname -n)
total=$(srun printenv SLURM_PROCID | sort | tr '\n' ' ')
srun -N1 -n1 bash -c 'printf "a\0b"' | od -An -c >bytes.yaml
python dump.py "$last" "$total" bytes.yaml
