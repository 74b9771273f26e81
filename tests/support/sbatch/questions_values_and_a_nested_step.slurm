#!/bin/bash
#SBATCH --nodes=2 --time=10 --job-name=asks
script=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=//p')
folder=$(scontrol -o show job "$SLURM_JOB_ID" | grep -o 'WorkDir=[^ ]*')
python dump.py "$script" "$folder" "$(squeue -h -j "$SLURM_JOB_ID" -o '%j %l %D')" "$(sinfo -h -n node1 -p main -o %c)"
srun bash -c 'python dump.py "$(scontrol show hostnames | tail -n 1)" "$(squeue -h -j $SLURM_JOB_ID -o %T)"'

total=$(srun bash -c 'cp conf/train.yaml "$SLURM_TMPDIR/$SLURM_PROCID"; echo "$SLURM_PROCID"' | sort | tr '\n' ' ')
last=$(srun -N1 -n1 --relative=1 bash -c 'uname -n; ls "$TMPDIR" | grep -x "[01]"')
srun -N1 -n1 -w node1 bash -c 'printf "a\0b"; ls "$TMPDIR" | grep -x "[01]"' | od -An -c >bytes.yaml
python dump.py "$last" "$total" bytes.yaml

unset SLURM_MEM_PER_CPU
srun -N1 -n1 --relative=1 bash -c 'srun --overlap -N1 -n1 python dump.py nested'
