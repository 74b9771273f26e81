#!/bin/bash
#SBATCH --ntasks=2
srun bash -c 'exit $((SLURM_PROCID * 3))'
first=$?
srun -n1 no-such-program
second=$?
if ! srun -n1 bash -c 'kill -SEGV $$'; then third=failed; fi
python dump.py "$first" "$second" "$third"
