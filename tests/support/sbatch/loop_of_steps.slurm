#!/bin/bash
#SBATCH --gres=gpu:2 --ntasks=1
# With one CPU, a step waits until Slurm has freed the last one, and so gets the same GPU.
for model in small large; do
    for seed in $(seq 2); do
        CUDA_VISIBLE_DEVICES=$((seed - 1)) python dump.py "$model" "$seed"
    done
    srun --exact -n1 --gres=gpu:1 python dump.py "$model"
done
