#!/bin/bash
#SBATCH --nodes=2 --time=10 --job-name=asks
script=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=//p')
folder=$(scontrol -o show job "$SLURM_JOB_ID" | grep -o 'WorkDir=[^ ]*')
python dump.py "$script" "$folder" "$(squeue -h -j "$SLURM_JOB_ID" -o '%j %l %D')" "$(sinfo -h -n node1 -p main -o %c)"
srun bash -c 'python dump.py "$(scontrol show hostnames | tail -n 1)" "$(squeue -h -j $SLURM_JOB_ID -o %T)"'
