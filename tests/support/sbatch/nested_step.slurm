#!/bin/bash
#SBATCH --nodes=2
unset SLURM_MEM_PER_CPU
srun -N1 -n1 --relative=1 bash -c 'srun --overlap -N1 -n1 python dump.py nested'
