#!/bin/bash
#SBATCH --nodes=2 --gpus-per-node=2
rank=0
for node in $(scontrol show hostnames "$SLURM_NODELIST"); do
    NODE_RANK=$rank srun -N1 -n1 --nodelist="$node" python dump.py "$node" &
    rank=$((rank + 1))
done
wait
