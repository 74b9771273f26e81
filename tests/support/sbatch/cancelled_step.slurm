#!/bin/bash
srun python -c 'import time; open("up", "w"); time.sleep(300)' &
until [[ -e up ]]; do sleep 0.1; done
scancel "$SLURM_JOB_ID.0"
wait
srun python dump.py "after the server"
