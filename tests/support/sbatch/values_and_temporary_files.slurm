#!/bin/bash
#SBATCH --nodes=2
total=$(srun bash -c 'cp conf/train.yaml "$SLURM_TMPDIR/$SLURM_PROCID"; echo "$SLURM_PROCID"' | sort | tr '\n' ' ')
last=$(srun -N1 -n1 --relative=1 bash -c 'uname -n; ls "$TMPDIR" | grep -x "[01]"')
srun -N1 -n1 -w node1 bash -c 'printf "a\0b"; ls "$TMPDIR" | grep -x "[01]"' | od -An -c >bytes.yaml
python dump.py "$last" "$total" bytes.yaml
