#!/bin/bash
#SBATCH --ntasks=2 --nodes=2
srun bash -c 'trap "python dump.py saved; exit" USR1; touch "up$SLURM_PROCID"; while :; do sleep 0.1; done' &
until [[ -e up0 && -e up1 ]]; do sleep 0.1; done
kill -USR1 $!
wait $!
python dump.py status "$?"
