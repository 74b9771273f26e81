#!/bin/bash
#SBATCH --nodes=2
srun bash -c 'cp conf/train.yaml "$SLURM_TMPDIR/$SLURM_PROCID"'
srun bash -c 'python dump.py "$(ls "$TMPDIR" | grep -x "[01]")"'
