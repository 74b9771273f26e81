#!/bin/bash
#SBATCH -c 1
set -e
for model in small-1b large-7b; do
    case $model in
        small-*) batch=8 ;;
        *) batch=2 ;;
    esac
    for seed in $(seq 1 2); do
        export T_RUN=$model.$seed
        python dump.py prepare --family "${model%-*}" --seed $seed
        srun python dump.py train --batch $batch --accumulate $((16 / batch)) --out "out/${model}_$seed"
    done
done
