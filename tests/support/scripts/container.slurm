#!/bin/bash
#SBATCH -N 2
#SBATCH -n 2
IMAGE=$1
DATA=$2
export T_OUTSIDE=lost SINGULARITYENV_T_PREFIXED=kept
srun singularity exec --cleanenv --env T_FLAG=1,T_OTHER=two -B"$DATA:$DATA:ro" --bind "$PWD" "$IMAGE" \
    python3 dump.py --data "$DATA/table.json"
